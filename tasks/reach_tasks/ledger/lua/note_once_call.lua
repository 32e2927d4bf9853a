-- Notes, in each call that leads to it, that a step reaches an at-most-once capability.
-- In:     task, step, capability, only_read
-- Out:    refs: the steps that reach it through another attempt of some caller, and that this attempt has not rejoined
-- Uses: stopping

local MOST_REFS = 20 -- kept for one call; those that have failed are dropped first

local field, own, refs = 'reaches:' .. args.capability, args.task .. '|' .. args.step, {}

local function note(link)
  local kept = {own}
  for _, ref in ipairs(decode(get(link, field) or '[]')) do
    if ref == own then return end
    kept[#kept + 1] = ref
  end
  if #kept > MOST_REFS then
    local dropped = #kept
    for index = 2, #kept do
      local _, step = open_ref(kept[index])
      if not step or step.status == 'FAILED' then dropped = index end
    end
    table.remove(kept, dropped)
  end
  put(link, field, encode(kept))
end

local link = open_task(args.task)
while link and link.state.caller do
  if not args.only_read then note(link) end
  local caller = open_task(link.state.caller)
  local step = caller and open_step(caller, link.state.caller_step)
  for number = 1, step and step.attempts > 1 and step.calls or 0 do
    local id = call_id(caller, step, number)
    local reached = id ~= link.id and call('HGET', KEY.TASK .. id, field)
    if reached and open_task(id).state.caller_attempt ~= link.state.caller_attempt then
      for _, ref in ipairs(decode(reached)) do refs[#refs + 1] = ref end
    end
  end
  link = caller
end
return {refs = some(refs)}
