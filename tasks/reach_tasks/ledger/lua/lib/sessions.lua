-- Uses: tasks
-- A session is one JSON document, as reach_routing/policy/sessions.py reads it.
-- While a task has its turn, it holds a snapshot, which it shares with the tasks that took the same one.
-- Its own field `session` has only what its steps have written since.

local sessions = lazy(function(sessions)
  local MOST_OLDER = 32 -- turns that wait for their summary; they count as dropped until it comes
  local MOST_ATTACHED_SNAPSHOT_BYTES = 131072

  function sessions.text(session)
    session.turns, session.older = some(session.turns), some(session.older or {})
    return encode(session)
  end

  function sessions.read(text)
    local session = text and decode(text) or {}
    session.state, session.turns, session.older = session.state or {}, session.turns or {}, session.older or {}
    return session
  end

  -- Only the mark of a private reply outlasts a turn.
  function sessions.release_snapshot(task)
    local state, own = task.state, get(task, 'session')
    local key = KEY.SNAPSHOTS .. state.session
    if state.snapshot and call('HINCRBY', key, 'holders:' .. state.snapshot, -1) <= 0 then
      call('HDEL', key, state.snapshot, 'holders:' .. state.snapshot)
    end
    state.snapshot, state.snapshot_bytes, task.touched = nil, nil, true
    if own and decode(own).tainted then put(task, 'session', '{"tainted":true}') elseif own then drop(task, 'session') end
  end

  function sessions.take_snapshot(task)
    local state = task.state
    local key, text = KEY.SNAPSHOTS .. state.session, call('GETEX', KEY.SESSION .. state.session, 'PX', state.keep_session_ms)
    if not text then return end
    state.snapshot, state.snapshot_bytes = redis.sha1hex(text), #text
    if call('HINCRBY', key, 'holders:' .. state.snapshot, 1) == 1 then call('HSET', key, state.snapshot, text) end
  end

  -- The caller reads a larger one with a plain command.
  function sessions.small_snapshot(task)
    local state = task.state
    return state.snapshot_bytes <= MOST_ATTACHED_SNAPSHOT_BYTES
      and call('HGET', KEY.SNAPSHOTS .. state.session, state.snapshot) or nil
  end

  function sessions.write(task, writes)
    local key = KEY.SESSION .. task.state.session
    local shared, own = sessions.read(call('GET', key)), sessions.read(get(task, 'session'))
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
    call('SET', key, sessions.text(shared), 'PX', task.state.keep_session_ms)
    if next(writes.state) or writes.private then
      own.tainted = own.tainted or writes.private
      put(task, 'session', sessions.text(own))
    end
  end
end)
