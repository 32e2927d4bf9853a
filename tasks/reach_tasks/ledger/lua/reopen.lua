-- Runs the failed part of a failed task again, or goes on with a call that its caller's failure cancelled.
-- In:     task, ended_at and handovers (as they were read), list and pages (of staged resets), open, most_bytes, by, budget,
--         with_caller (only if the task that called it has been reopened since it stopped)
-- Out:    progress, and `recorded` if the task was reopened
-- Events: reopened
-- Uses: reopening

local task = open_task(args.task)
if not task then return {gone = true} end
local state = task.state
local abandoned = args.with_caller and state.stopped and state.stopped.with_caller
if state.status ~= 'FAILED' and not abandoned then return progress(task) end
if state.ended_at ~= args.ended_at or state.handovers ~= args.handovers then return progress(task) end
if state.jobs or call('LLEN', KEY.RESETS .. args.list) ~= args.pages then return progress(task) end
local caller = args.with_caller and open_task(state.caller)
if caller and (caller.state.stopped or caller.state.status == 'FAILED') then return progress(task) end
if caller and not abandoned and (caller.state.reopened_at or 0) < state.ended_at then return progress(task) end

call('ZREM', KEY.INDEX .. state.status, task.id)
call('ZREM', KEY.OUTBOX, task.id)
if state.ended_at and not state.chore then count_task(state, -1) end
if state.session then turns.join_later(task) end
state.status, state.open, state.failed, state.stopped, state.ended_at = 'PENDING', args.open, nil, nil, nil
state.round, state.reopened_at, state.follow_up = (state.round or 0) + 1, now, state.follows_up
state.deadline_at = state.deadline_ms and now + state.deadline_ms
if state.deadline_at then call('ZADD', KEY.DUE, state.deadline_at, 'deadline|' .. task.id) end
state.budget = args.budget or state.budget
reservations.call_began(task)
retain(task, nil)
call('DEL', KEY.DONE .. task.id)
call('ZREM', KEY.DUE, 'ended|' .. task.id)
call('ZADD', KEY.INDEX .. 'OPEN', now, task.id)
emit(task, nil, {type = 'reopened', status = 'PENDING', by = args.by})

call('PERSIST', KEY.RESETS .. args.list)
jobs.start(task, {kind = 'reopen', list = args.list, most_bytes = args.most_bytes})
if state.open == 0 then end_task(task, 'SUCCEEDED') end -- a person had settled all that was left
local reply = progress(task)
reply.recorded = true
return reply
