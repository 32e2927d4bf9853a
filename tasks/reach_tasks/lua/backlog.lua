-- A page of the steps that wait for an agent, in their order.
-- In:     agent, place (`queued` or `held`), after (the cursor of the last page), waited_ms (only those this old)
-- Out:    refs, cursor
-- Uses: queues

local key = (args.place == 'queued' and KEY.QUEUED or KEY.HELD) .. args.agent
local refs, cursor = {}, nil
if args.waited_ms then
  for band = -1, 3 do
    local last = place_in_line(band, now - args.waited_ms)
    for _, ref in ipairs(call('ZRANGE', key, band * BAND_SPAN, last, 'BYSCORE', 'LIMIT', 0, 100)) do refs[#refs + 1] = ref end
  end
else
  refs = call('ZRANGE', key, args.after and '(' .. args.after or '-inf', '+inf', 'BYSCORE', 'LIMIT', 0, 200)
  if #refs > 0 then -- a page never ends among equal scores
    local first = call('ZSCORE', key, refs[1])
    cursor = call('ZSCORE', key, refs[#refs])
    refs = call('ZRANGE', key, first, cursor, 'BYSCORE')
  end
end
return {refs = some(refs), cursor = cursor}
