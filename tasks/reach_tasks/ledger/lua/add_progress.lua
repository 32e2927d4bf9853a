-- Adds an agent's progress report to the trace, while its attempt is the current one.
-- In:     task, step, lease, data
-- Events: progress
-- Uses: tasks

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if step and step.lease == args.lease then emit(task, step, {type = 'progress', attempt = step.attempts, data = args.data}) end
