-- Stores a task and queues its first steps, or changes nothing.
-- In:     task, state, fields (head, plan, params…), seeds, orders, revision, not_after, memory_share,
--         fingerprint, delay_ms or start_at, deadline_ms, caller {task, step, lease}, refusal
-- Out:    progress; or `existing`, the task that this repeats; or `refused` with the reason
-- Events: submitted, and those of the orders
-- Uses: orders, sessions

local state = args.state

local function join_caller(task)
  local parent = open_task(args.caller.task)
  parent.state.calls, parent.touched = true, true
  call('SADD', KEY.CALLS .. parent.id, task.id)
  call('SADD', KEY.CALLING .. open_step(parent, args.caller.step).agent, args.caller.lease)
end

local function earlier_task()
  local id, fingerprint = split_ref(state.idempotency and call('GET', KEY.IDEMPOTENCY .. state.idempotency) or '|')
  if id ~= '' then return id, fingerprint end
  local task = args.fingerprint and open_task(args.task)
  return task and task.id, task and get(task, 'fingerprint')
end

-- INFO is slow, so it is asked once a second, or sooner when a share of what was free has been used.
local function has_headroom()
  if call('DECRBY', KEY.HEADROOM, #ARGV[1] + 2000) >= 0 then return true end
  local info = call('INFO', 'memory')
  local most, used = tonumber(info:match('maxmemory:(%d+)') or 0), tonumber(info:match('used_memory:(%d+)'))
  local free = most == 0 and 2 ^ 40 or most * args.memory_share - used - #ARGV[1]
  call('SET', KEY.HEADROOM, math.floor(math.max(free, 0) / 8), 'PX', 1000)
  return free > 0
end

-- A frozen Redis runs what it was sent when it thaws, after the producer was told that it failed.
if now > args.not_after then return {refused = 'late'} end
if args.revision ~= (tonumber(call('HGET', KEY.FLEET, 'revision')) or 0) then return {refused = 'revision'} end
if args.caller then
  local parent = open_live_task(args.caller.task)
  local step = parent and open_step(parent, args.caller.step)
  if not step or step.lease ~= args.caller.lease then return {refused = 'caller'} end
  state.caller, state.caller_step, state.deadline_at = parent.id, step.id, parent.state.deadline_at
end
local earlier, fingerprint = earlier_task()
if earlier then
  local task = open_task(earlier)
  if fingerprint ~= args.fingerprint then return {refused = 'conflict'} end
  if not task then return {refused = 'deleted'} end
  if args.caller then join_caller(task) end
  return {existing = earlier}
end
if args.only_recall then return {refused = 'unknown'} end
if not (state.caller or state.chore or args.refusal or has_headroom()) then return {refused = 'overloaded'} end

state.status, state.created_at = 'PENDING', now
state.open, state.running, state.handovers = #args.seeds, 0, 0
state.start_at = args.start_at or args.delay_ms and now + args.delay_ms
if state.deadline_ms then
  state.deadline_at = math.min(state.deadline_at or math.huge, math.max(state.start_at or now, now) + state.deadline_ms)
end
local task = track_task(args.task, state)
task.writes = args.fields
put(task, 'fingerprint', args.fingerprint)
emit(task, nil, {type = 'submitted', status = 'PENDING'})
if state.idempotency then call('SET', KEY.IDEMPOTENCY .. state.idempotency, task.id .. '|' .. args.fingerprint) end
if state.deadline_at then call('ZADD', KEY.DUE, state.deadline_at, 'deadline|' .. task.id) end
if state.session then snapshot_session(task) end
if args.caller then join_caller(task) end
if not state.chore then call('ZADD', KEY.INDEX .. 'OPEN', now, task.id) end
if args.refusal then stop(task, 'FAILED', args.refusal) end

create_steps(task, args.seeds)
local first = task.ready
task.ready = {}
for _, order in ipairs(args.orders) do carry_out(task, task.steps[order.step], order, {}) end
for index = #args.orders + 1, #first do task.ready[#task.ready + 1] = first[index] end
local reply = progress(task)
reply.doubted = task.doubted
return reply
