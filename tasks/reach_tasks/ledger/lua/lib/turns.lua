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

  function turns.is_busy(session)
    return call('ZCOUNT', KEY.TURNS .. session, TAKEN, '+inf') > 0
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
    if mode == 'parallel' or not turns.is_busy(state.session) then return take_turn(task) end
    if mode == 'reject' then return stopping.stop(task, 'FAILED', {code = 'session_busy', message = 'its session had a task under way'}) end
    local last = tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])
    set_turn(task, 'waiting', at_the_front and FRONT or math.max(last, FRONT) + 1)
    emit(task, nil, {type = 'waiting_for_turn', status = 'PENDING'})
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

  local function pass_turn(session)
    while true do
      local first = call('ZRANGE', KEY.TURNS .. session, TAKEN, '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
      local task = first and open_task(first)
      if not first or (task and task.state.turn == 'taken') then return end
      if task then return take_turn(task) end
      call('ZREM', KEY.TURNS .. session, first)
    end
  end

  -- Gives up the turns of the tasks that have ended in this run, or now only wait.
  function turns.pass_on()
    local freed = {}
    for _, task in pairs(tasks) do
      local turn = task.state.turn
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
