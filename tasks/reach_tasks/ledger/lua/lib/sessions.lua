-- Uses: tasks
-- A session is one JSON document, as reach_routing/policy/sessions.py reads it. A task keeps its own copy.

local MOST_OLDER = 32 -- turns that wait for their summary; they count as dropped until it comes

local function session_text(session)
  session.turns, session.older = some(session.turns), some(session.older or {})
  return encode(session)
end

local function read_session(text)
  local session = text and decode(text) or {}
  session.state, session.turns, session.older = session.state or {}, session.turns or {}, session.older or {}
  return session
end

local function snapshot_session(task)
  local text = call('GETEX', KEY.SESSION .. task.state.session, 'PX', task.state.keep_session_ms)
  local before = get(task, 'session')
  if before and decode(before).tainted then
    local session = read_session(text)
    session.tainted = true
    text = session_text(session)
  end
  if text or before then put(task, 'session', text or '{}') end
end

local function write_session(task, writes)
  local key = KEY.SESSION .. task.state.session
  local shared, own = read_session(call('GET', key)), read_session(get(task, 'session'))
  for name, value in pairs(writes.state) do
    shared.state[name], own.state[name] = value, value
  end
  shared.turns[#shared.turns + 1] = writes.turn
  if #shared.turns > KEPT_TURNS then
    local oldest = table.remove(shared.turns, 1)
    if not decode(oldest).private and call('EXISTS', KEY.HAS_LLM) == 1 then
      shared.older[#shared.older + 1] = oldest
      if #shared.older > MOST_OLDER then table.remove(shared.older, 1) end
      call('ZADD', KEY.DUE, now, 'summary|' .. task.state.session)
    end
    shared.dropped = (shared.dropped or 0) + 1
  end
  call('SET', key, session_text(shared), 'PX', task.state.keep_session_ms)
  if next(writes.state) or writes.private then
    own.tainted = own.tainted or writes.private
    put(task, 'session', session_text(own))
  end
end
