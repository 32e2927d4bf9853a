-- Uses: stopping, sessions
-- A session runs its tasks one at a time. A task's `turn` is `later` until it is due to start, `waiting` behind other tasks,
-- `taken` while it runs, and `lent` while it waits for a person or is suspended, which lets the next one run.
-- Its score in the session's sorted set is AWAY (later, lent), TAKEN, or its place among those that wait.

local turns = lazy(function(turns)
  local AWAY, TAKEN, FRONT = -1, 0, 1

  local function set_turn(task, turn, score)
    task.state.turn, task.touched = turn, true
    call('ZADD', KEY.TURNS .. task.state.session, score, task.id)
  end

  function turns.join_later(task)
    set_turn(task, 'later', AWAY)
  end

  -- Nil unless the task can do nothing until a person decides, or an answer, a signal or a time comes, here or in its calls.
  -- Else its steps whose attempts wait for such a call, each with the id of one.
  local function held_up_steps(task)
    local state, found, count, is_working = task.state, {}, 0, false
    local counts = state.steps_by_status or {}
    if counts.ROUTING or counts.DISPATCHED or counts.RETRYING then return end
    local is_whole = jobs.scan_calls(task, {}, function(nested)
      local step = not (is_working or FINAL[nested.state.status]) and open_step(task, nested.state.caller_step)
      if not (step and step.lease and step.attempts == nested.state.caller_attempt) then return end
      if not held_up_steps(nested) then
        is_working = true
      elseif not found[step] then
        found[step], count = nested.id, count + 1
      end
    end)
    local attempts = state.running + (counts.WAITING or 0) - (state.suspended or 0)
    local is_held_up = count > 0 or state.handovers > 0 or state.suspended
    return is_whole and not is_working and is_held_up and count == attempts and found or nil
  end

  local function steps_to_suspend(task)
    local steps = task.state.call_has_waited and is_going(task) and held_up_steps(task)
    for step in pairs(steps or {}) do
      if step.once or step.remote then return end
    end
    return steps
  end

  -- The first two of the tasks that have a turn or wait for one.
  local function first_in_line(session)
    return unpack(call('ZRANGE', KEY.TURNS .. session, TAKEN, '+inf', 'BYSCORE', 'LIMIT', 0, 2))
  end

  -- A lone task that would give up its turn does not count.
  function turns.is_busy(session)
    local first, second = first_in_line(session)
    return second or first and not (open_task(first) and steps_to_suspend(open_task(first)))
  end

  local function take_turn(task)
    if not task.is_new then sessions.release_snapshot(task) end -- format 1 kept a whole copy between turns
    set_turn(task, 'taken', TAKEN)
    sessions.take_snapshot(task)
    for _, id in ipairs(task.state.awaiting_turn or {}) do
      local step = open_step(task, id)
      if step.status == 'PENDING' then
        make_ready(task, step)
        task.due[id], woken[#woken + 1] = now, ref_of(task, step)
      end
    end
    task.state.awaiting_turn = nil
  end

  function turns.leave(task)
    sessions.release_snapshot(task)
    call('ZREM', KEY.TURNS .. task.state.session, task.id)
    task.state.turn, task.state.awaiting_turn, task.touched = nil, nil, true
  end

  local function interrupt(task)
    stopping.stop(task, 'TERMINATED', {code = 'cancelled', message = 'a later task of its session interrupted it'})
    turns.leave(task)
  end

  function JOBS.interrupt(task)
    local key = KEY.INTERRUPTED .. task.id
    while has_budget() do
      local id = call('ZRANGE', key, 0, 0)[1]
      if not id then return true end
      local other = id ~= task.id and open_task(id)
      call('ZREM', key, id)
      spend(3)
      if other and other.state.turn then interrupt(other) end
    end
  end

  -- The whole queue is set aside at once, so that none of its tasks gets a turn while the job cancels them.
  local function interrupt_others(task)
    call('RENAME', KEY.TURNS .. task.state.session, KEY.INTERRUPTED .. task.id)
    jobs.start(task, {kind = 'interrupt'})
  end

  function turns.stop_if_interrupted(task)
    if not call('ZSCORE', KEY.TURNS .. task.state.session, task.id) then interrupt(task) end
  end

  local function join(task, at_the_front)
    local state = task.state
    local key, mode = KEY.TURNS .. state.session, state.session_mode
    if mode ~= 'parallel' then state.session_mode = nil end -- after a wait or a retry it just queues
    if mode == 'interrupt' then interrupt_others(task) end
    local first = mode ~= 'parallel' and first_in_line(state.session)
    if not first then return take_turn(task) end
    if mode == 'reject' and turns.is_busy(state.session) then return stopping.stop(task, 'FAILED', {code = 'session_busy', message = 'its session had a task under way'}) end
    local last = tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])
    set_turn(task, 'waiting', at_the_front and FRONT or math.max(last, FRONT) + 1)
    emit(task, nil, {type = 'waiting_for_turn', status = 'PENDING'})
    open_task(first) -- so that `pass_on` looks at it
  end

  function turns.take_if_free(task)
    local turn = task.state.turn
    local is_away = turn == 'later' or turn == 'lent'
    if is_away and not task.is_new then turns.stop_if_interrupted(task) end
    if is_away and is_going(task) then join(task, turn == 'lent') end
  end

  function turns.await(task, step)
    if not is_going(task) then return end
    move(task, step, 'PENDING')
    task.state.awaiting_turn = task.state.awaiting_turn or {}
    table.insert(task.state.awaiting_turn, step.id)
  end

  local function only_waits(state)
    local counts = state.steps_by_status or {}
    return (state.handovers > 0 or state.suspended) and state.running == 0 and counts.WAITING == state.suspended
      and not (counts.ROUTING or counts.DISPATCHED or counts.RETRYING)
  end

  -- A caller is otherwise suspended only at its timeout. It must start again, to read what the next task writes.
  local function suspend_for_the_next(task)
    if not task.state.call_has_waited or call('ZCOUNT', KEY.TURNS .. task.state.session, FRONT, '+inf') == 0 then return end
    for step, call_id in pairs(steps_to_suspend(task) or {}) do
      task.answer, step.front = {lease = step.lease, outcome = 'suspended'}, true
      local event = {attempt = step.attempts, outcome = 'suspended', agent_ms = math.max(now - step.started_at, 0)}
      waits.suspend(task, step, {waits_for = 'call', call = call_id, name = call_id}, event)
    end
  end

  local function pass_turn(session)
    while true do
      local first = first_in_line(session)
      local task = first and open_task(first)
      if not first or (task and task.state.turn == 'taken') then return end
      if task then return take_turn(task) end
      call('ZREM', KEY.TURNS .. session, first)
    end
  end

  -- Gives up the turns of the tasks that have ended in this run, or now only wait.
  function turns.pass_on()
    local freed, in_sessions = {}, {}
    for _, task in pairs(tasks) do in_sessions[task] = task.state.turn end
    for task, turn in pairs(in_sessions) do
      if turn == 'taken' then suspend_for_the_next(task) end
      if turn and not is_going(task) then
        turns.leave(task)
      elseif turn == 'taken' and only_waits(task.state) then
        sessions.release_snapshot(task)
        set_turn(task, 'lent', AWAY)
      end
      if turn ~= task.state.turn then freed[task.state.session] = true end
    end
    for session in pairs(freed) do pass_turn(session) end
  end
end)

local function has_turn(task)
  if task.state.turn then turns.take_if_free(task) end
  return is_going(task) and task.state.turn ~= 'waiting'
end

table.insert(before_reply, function(reply)
  local has_turns = false
  for _, task in pairs(tasks) do has_turns = has_turns or task.state.turn end
  if has_turns then turns.pass_on() end
  reply.woken = some(woken)
end)
