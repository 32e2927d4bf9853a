-- Charges what an attempt reports, even after its end: the money has been spent. Numbered reports are safe to repeat.
-- In:     attempt {task, step, lease, agent, capability}, usage {reports, warnings}, is_reply (of an attempt that has ended)
-- Uses: usage

local attempt = args.attempt
local task = open_task(attempt.task)
local step = task and open_step(task, attempt.step)
if step and step.lease == attempt.lease then
  reports.add(task, step, args.usage)
elseif task then
  reports.add_late(task, attempt.lease, args.usage, not args.is_reply and attempt)
end
