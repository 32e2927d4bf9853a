-- Erases a finished task, the finished calls that it made, and its turns in a session.
-- Its idempotency key stays until it would have expired, so that the work is not done twice.
-- In:     task
-- Out:    state, if the task is unfinished and stays
-- Uses: turns

local function erase(task)
  local state = task.state
  if not FINAL[state.status] then return end
  for _, id in ipairs(call('SMEMBERS', KEY.CALLS .. task.id)) do
    if open_task(id) then erase(open_task(id)) end
  end
  local text = state.session and call('GET', KEY.SESSION .. state.session)
  if text then
    local session = read_session(text)
    for _, turns in ipairs({session.turns, session.older}) do
      for index = #turns, 1, -1 do
        if decode(turns[index]).task_id == task.id then table.remove(turns, index) end
      end
    end
    call('SET', KEY.SESSION .. state.session, session_text(session), 'KEEPTTL')
  end
  if state.idempotency then call('PEXPIRE', KEY.IDEMPOTENCY .. state.idempotency, state.keep_finished_ms, 'NX') end
  call('ZREM', KEY.INDEX .. state.status, task.id)
  call('ZREM', KEY.DUE, 'ended|' .. task.id)
  call('UNLINK', task.key, KEY.BLOBS .. task.id, KEY.EVENTS .. task.id, KEY.DONE .. task.id, KEY.CALLS .. task.id, 'celery-task-meta-' .. task.id)
  tasks[task.id] = nil
end

local task = open_live_task(args.task)
if not task then return {gone = true} end
if not FINAL[task.state.status] then return {state = task.state} end
erase(task)
