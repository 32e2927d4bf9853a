-- Runs the failed part of a failed task again, or goes on with a call that its caller's failure cancelled.
-- In:     task, ended_at and handovers (as they were read), steps [{id, history, waits_for, open}], open, by,
--         with_caller (only if the task that called it has been reopened since it stopped)
-- Out:    progress, and `recorded` if the task was reopened
-- Events: reopened
-- Uses: turns

local task = open_task(args.task)
if not task then return {gone = true} end
local state = task.state
local abandoned = args.with_caller and state.stopped and state.stopped.with_caller
if state.status ~= 'FAILED' and not abandoned then return progress(task) end
if state.ended_at ~= args.ended_at or state.handovers ~= args.handovers then return progress(task) end
local caller = args.with_caller and open_task(state.caller)
if caller and (caller.state.stopped or caller.state.status == 'FAILED') then return progress(task) end
if caller and not abandoned and (caller.state.reopened_at or 0) < state.ended_at then return progress(task) end

call('ZREM', KEY.INDEX .. state.status, task.id)
if state.ended_at and not state.chore then count_task(state, -1) end
if state.session then set_turn(task, 'later', AWAY) end
state.status, state.open, state.failed, state.stopped, state.ended_at = 'PENDING', args.open, nil, nil, nil
state.round, state.reopened_at, state.follow_up = (state.round or 0) + 1, now, state.follows_up
state.deadline_at = state.deadline_ms and now + state.deadline_ms
if state.deadline_at then call('ZADD', KEY.DUE, state.deadline_at, 'deadline|' .. task.id) end
retain(task.id, state, nil)
call('DEL', KEY.DONE .. task.id)
call('ZREM', KEY.DUE, 'ended|' .. task.id)
call('ZADD', KEY.INDEX .. 'OPEN', now, task.id)
emit(task, nil, {type = 'reopened', status = 'PENDING', by = args.by})

for _, reset in ipairs(args.steps) do
  local step = open_step(task, reset.id)
  if reset.open then step.succeeded = step.succeeded or step.size - step.open - (step.failed or 0) end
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
if state.open == 0 then end_task(task, 'SUCCEEDED') end -- a person had settled all that was left
local reply = progress(task)
reply.recorded = true
return reply
