-- Counts finished calls as made by the current attempt, which has replayed the checkpoint that made them.
-- In:     task, step, lease, keys (the calls' idempotency keys, as stored)
-- Uses: tasks

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or step.lease ~= args.lease then return end
for _, key in ipairs(args.keys) do
  local id = (call('GET', KEY.IDEMPOTENCY .. key) or ''):match('^(.-)|')
  local nested = id and open_task(id)
  if nested and FINAL[nested.state.status] then nested.state.caller_attempt, nested.touched = step.attempts, true end
end
