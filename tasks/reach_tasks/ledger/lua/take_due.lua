-- Gives the sweeper steps that have come due. It counts each try at routing one, in case that kills the process.
-- A step that has been tried before is a suspect, and is given only when it is asked for `alone`.
-- In:     task, steps, alone
-- Out:    progress (`ready` are to be routed), head, suspects (ids), given_up, and the other steps that are due
-- Uses: turns

local MOST_ROUTINGS, LOAN_MS, LOAN_ALONE_MS = 3, 2000, 5000

local task = open_live_task(args.task)
if not task then return {gone = true} end
local ready, suspects, given_up, others = {}, {}, {}, {}
for _, id in ipairs(args.steps) do
  local step = open_live_step(task, id)
  local is_due = step and step.due_at and step.due_at <= now and not task.changed[id]
  local needs_routing = is_due and (step.status == 'ROUTING' or step.status == 'RETRYING' or step.status == 'PENDING')
  if is_due and step.wait then
    waits.wake(task, step)
  elseif not needs_routing then
    others[#others + 1] = is_due and step or nil
  elseif (step.routings or 0) >= MOST_ROUTINGS then
    given_up[#given_up + 1] = step
  elseif step.routings and not args.alone then
    suspects[#suspects + 1] = id
  else -- if it is still ROUTING, whoever readied it has had the first try
    step.routings = (step.routings or step.status == 'ROUTING' and 1 or 0) + 1
    task.changed[id], task.due[id], ready[#ready + 1] = step, now + (args.alone and LOAN_ALONE_MS or LOAN_MS), step
  end
end
local reply = progress(task)
for _, step in ipairs(reply.ready or {}) do ready[#ready + 1] = step end
reply.head, reply.ready = get(task, 'head'), some(ready)
reply.suspects, reply.given_up, reply.steps = some(suspects), some(given_up), some(others)
return reply
