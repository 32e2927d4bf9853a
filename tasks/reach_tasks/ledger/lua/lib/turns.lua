-- Uses: stopping, sessions
-- A session runs its tasks one at a time. A task's `turn` is `later` until it is due to start, `waiting` behind other tasks,
-- `taken` while it runs, and `lent` while it waits for a person or is suspended, which lets the next one run.
-- Its score in the session's sorted set is AWAY (later, lent), TAKEN, or its place among those that wait.

local AWAY, TAKEN, FRONT = -1, 0, 1

local function set_turn(task, turn, score)
  task.state.turn, task.touched = turn, true
  call('ZADD', KEY.TURNS .. task.state.session, score, task.id)
end

local function is_busy(session)
  return call('ZCOUNT', KEY.TURNS .. session, TAKEN, '+inf') > 0
end

local function take_turn(task)
  if not task.is_new then release_snapshot(task) end -- format 1 kept a whole copy between turns
  set_turn(task, 'taken', TAKEN)
  snapshot_session(task)
  for _, id in ipairs(task.state.awaiting_turn or {}) do
    local step = open_step(task, id)
    if step.status == 'PENDING' then
      make_ready(task, step)
      task.due[id], woken[#woken + 1] = now, ref_of(task, step)
    end
  end
  task.state.awaiting_turn = nil
end

local function leave_turns(task)
  release_snapshot(task)
  call('ZREM', KEY.TURNS .. task.state.session, task.id)
  task.state.turn, task.state.awaiting_turn, task.touched = nil, nil, true
end

local function interrupt(task)
  stop(task, 'TERMINATED', {code = 'cancelled', message = 'a later task of its session interrupted it'})
  leave_turns(task)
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
  start_job(task, {kind = 'interrupt'})
end

local function stop_if_interrupted(task)
  if task.state.turn and not call('ZSCORE', KEY.TURNS .. task.state.session, task.id) then interrupt(task) end
end

local function join_turns(task, at_the_front)
  local state = task.state
  local key, mode = KEY.TURNS .. state.session, state.session_mode
  if mode ~= 'parallel' then state.session_mode = nil end -- after a wait or a retry it just queues
  if mode == 'interrupt' then interrupt_others(task) end
  if mode == 'parallel' or not is_busy(state.session) then return take_turn(task) end
  if mode == 'reject' then return stop(task, 'FAILED', {code = 'session_busy', message = 'its session had a task under way'}) end
  local last = tonumber(call('ZRANGE', key, -1, -1, 'WITHSCORES')[2])
  set_turn(task, 'waiting', at_the_front and FRONT or math.max(last, FRONT) + 1)
  emit(task, nil, {type = 'waiting_for_turn', status = 'PENDING'})
end

local function has_turn(task)
  local turn = task.state.turn
  local is_away = turn == 'later' or turn == 'lent'
  if is_away and not task.is_new then stop_if_interrupted(task) end
  if is_away and is_going(task) then join_turns(task, turn == 'lent') end
  return is_going(task) and task.state.turn ~= 'waiting'
end

local function await_turn(task, step)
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

table.insert(before_reply, function(reply)
  local freed = {}
  for _, task in pairs(tasks) do
    local turn = task.state.turn
    if turn and not is_going(task) then
      leave_turns(task)
    elseif turn == 'taken' and only_waits(task.state) then
      release_snapshot(task)
      set_turn(task, 'lent', AWAY)
    end
    if turn ~= task.state.turn then freed[task.state.session] = true end
  end
  for session in pairs(freed) do pass_turn(session) end
  reply.woken = some(woken)
end)
