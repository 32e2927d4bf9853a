-- Stores a task and queues its first steps, or changes nothing.
-- In:     task, state, fields (head, plan, params…), blobs, new_steps, orders, revision, not_after, free_bytes,
--         fingerprint, delay_ms or start_at, deadline_ms, caller {task, step, lease}, refusal, is_owed
-- Out:    progress; or `existing`, the task that this repeats; or `refused` with the reason; or over_budget
-- Events: submitted, and those of the orders
-- Uses: orders

local state = args.state

local function join_caller(task, parent, step)
  parent.state.calls, parent.touched = true, true
  task.state.caller_attempt, task.touched = step.attempts, true
  if call('SADD', KEY.CALLS .. parent.id, task.id) == 1 then
    step.calls = (step.calls or 0) + 1
    put(parent, 'call:' .. step.id .. ':' .. step.calls, task.id)
    touch(parent, step)
  end
  reservations.call_began(task)
  call('SADD', KEY.CALLING .. step.agent, args.caller.lease)
end

-- Its id and fingerprint, and whether it has left Redis for the archive.
local function earlier_task()
  local value = state.idempotency and call('GET', KEY.IDEMPOTENCY .. state.idempotency)
  if not value and args.fingerprint then
    local task = open_task(args.task)
    if task then return task.id, get(task, 'fingerprint') end
    value = call('GET', KEY.IDEMPOTENCY .. 'task:' .. args.task)
  end
  if value then return value:match('^(.-)|([^|]*)(.*)$') end
end

-- The producer measures Redis's memory once a second, or sooner when a share of what was free has been used.
local function lack_of_room()
  if args.free_bytes then
    local free = args.free_bytes - size_of_call()
    call('SET', KEY.HEADROOM, math.floor(math.max(free, 0) / 8), 'PX', 1000)
    return free <= 0 and 'overloaded'
  end
  return call('DECRBY', KEY.HEADROOM, size_of_call() + 2000) < 0 and 'unmeasured'
end

-- A model words a call differently each time. Under one key it is still the call that an earlier attempt made.
local function is_reworded(task, step)
  return state.idempotency and (task.state.caller_attempt or 0) < step.attempts and step.attempts > 1
    and decode(get(task, 'head')).name == decode(args.fields.head).name
end

local function is_callers_session(parent)
  while parent do
    if parent.state.session == state.session then return true end
    parent = parent.state.caller and open_task(parent.state.caller)
  end
end

-- A frozen Redis runs what it was sent when it thaws, after the producer was told that it failed.
if now > args.not_after then return {refused = 'late'} end
if args.revision ~= fleet_revision() then return {refused = 'revision'} end
local parent = args.caller and open_live_task(args.caller.task)
local step = parent and open_live_step(parent, args.caller.step)
if args.caller then
  if not step or step.lease ~= args.caller.lease then return {refused = 'caller'} end
  state.caller, state.caller_step, state.deadline_at = parent.id, step.id, parent.state.deadline_at
  if state.session and is_callers_session(parent) then state.session_mode = 'parallel' end
end
local earlier, fingerprint, mark = earlier_task()
if earlier then
  local task = open_task(earlier)
  if fingerprint ~= args.fingerprint then
    if not (task and step and is_reworded(task, step)) then return {refused = 'conflict'} end
    call('SET', KEY.IDEMPOTENCY .. state.idempotency, task.id .. '|' .. args.fingerprint, 'KEEPTTL')
    warn(parent, step, 'a call had other params than before under one idempotency_key, and got the first call, ' .. task.id)
  end
  if not task then return mark == '|archived' and {existing = earlier} or {refused = 'deleted'} end
  if step then join_caller(task, parent, step) end
  return {existing = earlier}
end
if args.only_recall then return {refused = 'unknown'} end
local is_delayed = (args.start_at or 0) > now or args.delay_ms
if state.session_mode == 'reject' and not is_delayed and turns.is_busy(state.session) then return {refused = 'session_busy'} end
local spent = not (state.caller or args.is_owed or args.refusal) and tenants.limits(state.tenant).budget
  and limits.spent_budget({state = {tenant = state.tenant}})
if spent then return {over_budget = spent} end
local lack = not (state.caller or state.chore and not state.shadow or args.refusal) and lack_of_room()
if lack then return {refused = lack} end

if state.session_mode == 'interrupt' then write_all_back() end -- it must find what this run has stored so far

state.status, state.created_at, state.notes_versions = 'PENDING', now, true
state.open, state.running, state.handovers = #args.new_steps, 0, 0
state.start_at = args.start_at or args.delay_ms and now + args.delay_ms
if state.deadline_ms then
  state.deadline_at = math.min(state.deadline_at or math.huge, math.max(state.start_at or now, now) + state.deadline_ms)
end
local task = track_task(args.task, state)
task.writes, task.is_new = args.fields, true
store_blobs(task)
put(task, 'fingerprint', args.fingerprint)
emit(task, nil, {type = 'submitted', status = 'PENDING'})
if state.idempotency then call('SET', KEY.IDEMPOTENCY .. state.idempotency, task.id .. '|' .. args.fingerprint) end
if state.deadline_at then call('ZADD', KEY.DUE, state.deadline_at, 'deadline|' .. task.id) end
if state.session then turns.join_later(task) end
if step then join_caller(task, parent, step) end
local delivered = state.delivers and open_task(state.delivers)
if delivered then -- it is kept until the news of its end has been delivered
  delivered.state.deliveries, delivered.touched = (delivered.state.deliveries or 0) + 1, true
  retain(delivered, nil)
end
if not state.chore then call('ZADD', KEY.INDEX .. 'OPEN', now, task.id) end
if args.refusal then stopping.stop(task, 'FAILED', args.refusal) end

create_steps(task, args.new_steps)
local first = task.ready
task.ready = {}
if #first > 0 and not has_turn(task) then
  for _, each in ipairs(first) do turns.await(task, each) end
else
  for _, order in ipairs(args.orders) do carry_out(task, task.steps[order.step], order, {}) end
  for index = #args.orders + 1, #first do task.ready[#task.ready + 1] = first[index] end
end
local reply = progress(task)
reply.agent_was_down, reply.recorded = task.agent_was_down, true
if not (reply.ready or state.session or #woken > 0) then reply.state = nil end -- the producer has nothing to launch
return reply
