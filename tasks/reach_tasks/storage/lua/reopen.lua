-- Runs the failed part of a failed task again.
-- In:     task, ended_at (of the failure that was read), steps [{id, history, waits_for, open}], open, by,
--         with_caller (only if the task that called it has been reopened since it failed)
-- Out:    progress, and `recorded` if the task was reopened
-- Events: reopened
-- Uses: steps

local task = open_task(args.task)
if not task then return {gone = true} end
local state = task.state
if state.status ~= 'FAILED' or state.ended_at ~= args.ended_at then return progress(task) end
local caller = args.with_caller and open_task(state.caller)
if caller and ((caller.state.reopened_at or 0) < state.ended_at or caller.state.stopped) then return progress(task) end

state.status, state.open, state.failed, state.stopped, state.ended_at = 'PENDING', args.open, nil, nil, nil
state.round, state.reopened_at, state.follow_up = (state.round or 0) + 1, now, state.follows_up
state.deadline_at = state.deadline_ms and now + state.deadline_ms
if state.deadline_at then call('ZADD', KEY.DUE, state.deadline_at, 'deadline|' .. task.id) end
retain(task.id, state, nil)
call('DEL', KEY.DONE .. task.id)
call('ZREM', KEY.DUE, 'ended|' .. task.id)
call('ZREM', KEY.INDEX .. 'FAILED', task.id)
call('ZADD', KEY.INDEX .. 'OPEN', now, task.id)
emit(task, nil, {type = 'reopened', status = 'PENDING', by = args.by})

for _, reset in ipairs(args.steps) do
  local step = open_step(task, reset.id)
  step.history, step.waits_for, step.open = reset.history, reset.waits_for, reset.open
  step.error, step.blocks, step.blocked_by, step.failed, step.agent, step.capability = nil, nil, nil, nil, nil, nil
  step.waiting_since, step.queued_at, step.not_before, step.front = nil, nil, nil, nil
  call('HDEL', task.key, 'result:' .. step.id) -- what a failed for_each had so far
  if (reset.open or 0) > 0 then
    mark(task, step, 'RUNNING')
  elseif reset.waits_for > 0 then
    mark(task, step, 'PENDING')
  else
    make_ready(task, step)
  end
end
local reply = progress(task)
reply.recorded = true
return reply
