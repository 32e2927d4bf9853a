-- Lends a finished task's follow-up to one process, so that a worker and the sweeper do not both do it.
-- In:     task
-- Out:    progress, head and listeners; nothing if there is none to do, or another process has it
-- Uses: tasks

local LOAN_MS = 5000

local task = open_task(args.task)
if not task or not task.state.follow_up or not FINAL[task.state.status] then
  call('ZREM', KEY.DUE, 'ended|' .. args.task)
  return
end
if (task.state.lent_until or 0) > now then return end
task.state.lent_until, task.touched = now + LOAN_MS, true
local reply = progress(task)
reply.head, reply.listeners = get(task, 'head'), get(task, 'listeners')
return reply
