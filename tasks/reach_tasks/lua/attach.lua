-- Adds a producer's canvas to those that wait for a task's end.
-- In:     task, canvas (a JSON list of one)
-- Uses: tasks

local task = open_task(args.task)
if not task then return end
local waiting = task.state.follow_up and get(task, 'celery')
put(task, 'celery', waiting and waiting:sub(1, -2) .. ',' .. args.canvas:sub(2) or args.canvas)
task.state.follow_up = true
if FINAL[task.state.status] then call('ZADD', KEY.DUE, now, 'ended|' .. task.id) end
