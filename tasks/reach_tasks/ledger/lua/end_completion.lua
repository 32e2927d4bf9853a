-- Notes that what should follow a task's end is done or stored, and starts the task's retention.
-- In:     task, ended_at, listeners (those that were told)
-- Uses: retention

local task = open_task(args.task)
if not task then return end
local listeners, told = get(task, 'listeners'), args.listeners or ''
task.state.lent_until, task.touched = nil, true
if listeners and #listeners > #told then -- more came meanwhile, and stay due
  return put(task, 'listeners', told == '' and listeners or '[' .. listeners:sub(#told + 1))
end
call('HDEL', task.key, 'listeners')
if task.state.ended_at == args.ended_at then
  call('ZREM', KEY.DUE, 'ended|' .. task.id)
  task.state.follow_up, task.ended = nil, true
end
