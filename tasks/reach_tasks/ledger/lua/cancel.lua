-- Stops a task and the calls that it made. Running attempts learn of it at their next heartbeat.
-- In:     task, by, round (only if the task has been retried this often)
-- Out:    progress, behind
-- Events: stopped, and one for each unfinished step
-- Uses: dispatch, turns

local task = open_live_task(args.task)
if not task then return {gone = true} end
if args.round and args.round ~= (task.state.round or 0) then return progress(task) end
stopping.stop(task, 'TERMINATED', {code = 'cancelled', message = 'the task was cancelled'}, args.by)
if task.state.jobs then jobs.leave_to_sweeper(task) end
return progress(task)
