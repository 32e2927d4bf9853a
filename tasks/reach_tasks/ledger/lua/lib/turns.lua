-- Uses: endings, sessions
-- A session's tasks take turns. A task's `turn` is `later` until it is due, then `waiting` or `taken`, and `lent`
-- while it waits for a person. Its score in the session's set says the same, and orders those that wait.

local AWAY, TAKEN, FRONT = -1, 0, 1
local woken = {}

local function set_turn(task, turn, score)
  task.state.turn, task.touched = turn, true
  call('ZADD', KEY.TURNS .. task.state.session, score, task.id)
end

local function is_busy(session)
  return call('ZCOUNT', KEY.TURNS .. session, TAKEN, '+inf') > 0
end

local function take_turn(task)
  if task.state.created_at < now then release_snapshot(task) end -- format 1 kept a whole copy between turns
  set_turn(task, 'taken', TAKEN)
  snapshot_session(task)
  for _, id in ipairs(task.state.awaiting_turn or {}) do
    local step = open_step(task, id)
    make_ready(task, step)
    task.due[id], woken[#woken + 1] = now, ref_of(task, step)
  end
  task.state.awaiting_turn = nil
end

local function leave_line(task)
  release_snapshot(task)
  call('ZREM', KEY.TURNS .. task.state.session, task.id)
  task.state.turn, task.state.awaiting_turn, task.touched = nil, nil, true
end

local function interrupt_others(task)
  local error = {code = 'cancelled', message = 'a later task of its session interrupted it'}
  for _, id in ipairs(call('ZRANGE', KEY.TURNS .. task.state.session, 0, -1)) do
    local other = id ~= task.id and open_task(id)
    if other then
      stop(other, 'TERMINATED', error)
      leave_line(other)
    end
  end
end

local function join_line(task, at_the_front)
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
  if turn == 'later' or turn == 'lent' then join_line(task, turn == 'lent') end
  return is_going(task) and task.state.turn ~= 'waiting'
end

local function await_turn(task, step)
  if not is_going(task) then return end
  move(task, step, 'PENDING')
  task.state.awaiting_turn = task.state.awaiting_turn or {}
  table.insert(task.state.awaiting_turn, step.id)
end

local function waits_only_for_people(state)
  local counts = state.steps_by_status or {}
  return state.handovers > 0 and state.running == 0
    and not (counts.ROUTING or counts.DISPATCHED or counts.RETRYING or counts.WAITING)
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
      leave_line(task)
    elseif turn == 'taken' and waits_only_for_people(task.state) then
      release_snapshot(task)
      set_turn(task, 'lent', AWAY)
    end
    if turn ~= task.state.turn then freed[task.state.session] = true end
  end
  for session in pairs(freed) do pass_turn(session) end
  reply.woken = some(woken)
end)
