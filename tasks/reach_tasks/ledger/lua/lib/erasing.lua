-- Uses: examples, turns
-- Erasing a finished task, the finished calls that it made, its turns in a session, and what it taught the matcher.
-- Its idempotency key stays until it would have expired, so that the work is not done twice.

local function erase_turns(task)
  local key = KEY.SESSION .. task.state.session
  local text = call('GET', key)
  if not text then return end
  local session = sessions.read(text)
  for _, list in ipairs({session.turns, session.older}) do
    for index = #list, 1, -1 do
      if decode(list[index]).task_id == task.id then table.remove(list, index) end
    end
  end
  call('SET', key, sessions.text(session), 'KEEPTTL')
  spend(#text / 2000)
end

local function erase(task)
  if FINAL[task.state.status] then jobs.start(task, {kind = 'erase'}) end
end

function JOBS.erase(task, job)
  local state = task.state
  if not jobs.scan_calls(task, job, erase) then return end
  if state.session then erase_turns(task) end
  forget_example(task.id)
  if state.turn then turns.leave(task) end
  if state.idempotency then call('PEXPIRE', KEY.IDEMPOTENCY .. state.idempotency, state.keep_finished_ms, 'NX') end
  call('ZREM', KEY.INDEX .. state.status, task.id)
  call('ZREM', KEY.DUE, 'ended|' .. task.id, 'expiry|' .. task.id)
  call('UNLINK', 'celery-task-meta-' .. task.id, KEY.STREAM .. task.id, unpack(keys_of(task)))
  if is_archived(task) then
    call('ZREM', KEY.OUTBOX, task.id)
    call('ZREM', KEY.LEAVING, task.id)
    call('ZADD', KEY.ERASING, state.created_at, task.id)
    call('SET', KEY.ERASED .. task.id, 1, 'EX', 60)
  end
  tasks[task.id] = nil
  if state.holds then release_holds(state.holds) end
  return true
end
