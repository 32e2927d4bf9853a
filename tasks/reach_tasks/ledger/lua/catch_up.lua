-- Goes on with a task's jobs, as far as one run's budget reaches.
-- In:     task
-- Out:    progress and head, unless the task is gone; behind (the tasks that still have jobs)
-- Events: those of the jobs
-- Uses: dispatch, reopening, erasing

local task = open_live_task(args.task)
if task then jobs.run(task) else call('ZREM', KEY.DUE, 'jobs|' .. args.task) end
if not tasks[args.task] then return {gone = true} end
local reply = progress(task)
reply.head = get(task, 'head')
return reply
