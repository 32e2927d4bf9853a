-- A page of the steps that wait for an agent, in their order.
-- In:     agent, place (`queued` or `held`), after (the cursor of the last page), waited_ms (only those this old),
--         alone_in (capabilities that no other agent offers; a step that is already WAITING for one is left out)
-- Out:    refs, cursor
-- Uses: queues

local key = (args.place == 'queued' and KEY.QUEUED or KEY.HELD) .. args.agent
local refs, cursor, alone_in = {}, nil, {}
for _, capability in ipairs(args.alone_in or {}) do alone_in[capability] = true end

local function stays(ref)
  local task_id, step_id = split_ref(ref)
  local step = decode(call('HGET', KEY.TASK .. task_id, 'step:' .. step_id) or '{}')
  return step.status == 'WAITING' and alone_in[step.capability]
end

if args.waited_ms then
  for _, band in ipairs({FRONT_TURN_BAND, TURN_BAND, -1, 0, 1, 2, 3, LINE_BAND, PARKED_BAND}) do
    local last = place_in_line(band, now - args.waited_ms)
    for _, ref in ipairs(call('ZRANGE', key, band * BAND_SPAN, last, 'BYSCORE', 'LIMIT', 0, 100)) do refs[#refs + 1] = ref end
  end
else
  local page = call('ZRANGE', key, args.after and '(' .. args.after or '-inf', '+inf', 'BYSCORE', 'LIMIT', 0, 200)
  if #page > 0 then -- a page never ends among equal scores
    cursor = call('ZSCORE', key, page[#page])
    for _, ref in ipairs(call('ZRANGE', key, call('ZSCORE', key, page[1]), cursor, 'BYSCORE')) do
      if not stays(ref) then refs[#refs + 1] = ref end
    end
  end
end
return {refs = some(refs), cursor = cursor}
