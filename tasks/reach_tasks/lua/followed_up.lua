-- Notes that what should follow a task's end is done or stored, and starts the task's retention.
-- In:     task, ended_at, canvas_size (of the canvases that were carried on)
-- Uses: tasks

local task = open_task(args.task)
if task and task.state.ended_at ~= args.ended_at then return end
local canvas = task and get(task, 'celery')
if canvas then task.state.canvas_lent_until, task.touched = nil, true end
if canvas and #canvas > args.canvas_size then -- more were attached meanwhile, and stay due
  return put(task, 'celery', '[' .. canvas:sub(args.canvas_size + 1 + (args.canvas_size == 0 and 1 or 0)))
end
call('ZREM', KEY.DUE, 'ended|' .. args.task)
if task then
  call('HDEL', task.key, 'celery')
  task.state.follow_up, task.touched, task.ended = nil, true, true
end
