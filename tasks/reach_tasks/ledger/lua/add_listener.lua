-- Adds one more listener for a task's end.
-- In:     task, listener (a JSON list of one)
-- Uses: tasks

local task = open_task(args.task)
if not task then return end
local waiting = get(task, 'listeners')
put(task, 'listeners', waiting and waiting:sub(1, -2) .. ',' .. args.listener:sub(2) or args.listener)
task.state.follow_up = true
if FINAL[task.state.status] then call('ZADD', KEY.DUE, now, 'ended|' .. task.id) end
