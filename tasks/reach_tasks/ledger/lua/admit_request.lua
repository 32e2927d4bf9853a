-- A running attempt asks to make a call to its model.
-- In:     task, step, lease
-- Out:    stale; or over_budget; or wait_ms
-- Uses: limits

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or step.lease ~= args.lease then return {stale = true} end
local spent = limits.spent_budget(task)
if spent then return {over_budget = spent} end
local quota, at = quotas.of(open_agent(step.agent)), now
if quota and step.has_requested then -- its claim has counted the first
  local tokens = (step.holds or {})['tokens|' .. quota.name]
  if quota.limits.tokens and not (tokens and tokens.amount > 0) then at = quotas.free_at(quota, 'tokens', 1) end
  at = limits.book_request(quota, at)
elseif quota then
  step.has_requested = true
  touch(task, step)
end
return {wait_ms = math.ceil(at - now)}
