-- Ends an attempt, if its lease is still the step's, and carries out the order that follows from it.
-- In:     task, step, lease, order, session (writes), if_expired, closes_breaker, remote, usage,
--         attempt {outcome, label, agent_version, agent_ms, error, blamed, excused, unanswered, observation, drawn}
-- Out:    progress, and `recorded` unless the attempt was stale
-- Events: that of the order, with the attempt's times and error
-- Uses: orders, pace, tally, usage

local function add_to_recent(agent, attempt)
  if call('LPUSH', KEY.RECENT .. agent.id, (attempt.blamed and 0 or 1) .. ' ' .. attempt.agent_ms .. ' ' .. now) > 250 then
    call('LTRIM', KEY.RECENT .. agent.id, 0, 199)
  end
end

local function count(agent, attempt, is_copy)
  local bucket = 'inf'
  for _, bound in ipairs(DURATION_BUCKETS_MS) do
    if attempt.agent_ms <= bound then bucket = bound break end
  end
  add_later(KEY.COUNTS .. agent.id, attempt.label .. '|' .. attempt.outcome .. '|' .. bucket, 1)
  add_later(KEY.COUNTS .. agent.id, attempt.label .. '|microseconds', math.floor(attempt.agent_ms * 1000))
  if is_copy or attempt.outcome ~= 'success' and not attempt.blamed then return end
  add_to_recent(agent, attempt)
  if agent.quota then add_to_recent(pacer_of(agent), attempt) end
end

local NEITHER_WAY = {throttled = true, handover = true, busy = true, suspended = true}

local function note_health(agent, task, step, attempt)
  local pacer = pacer_of(agent)
  if attempt.outcome == 'throttled' then throttling.slow_down(pacer, step) end
  if attempt.outcome == 'success' and (pacer.pace or step.throttles) then throttling.speed_up(pacer, step) end
  if task.state.shadow then return end -- real work is routed by an agent's health
  if not (NEITHER_WAY[attempt.outcome] or attempt.excused) then add_to_tally(agent, attempt.outcome == 'success') end
  if attempt.error and attempt.outcome ~= 'handover' then
    call('HSET', agent.key, 'last_error', encode({code = attempt.error.code, task_id = task.id, at = now}))
    put(task, 'error:' .. agent.id, attempt.error.message)
  end
end

local function cost_of(task, step)
  local MOST_CALLS = 100
  local cost, calls = step.usage and step.usage.cost_micros or 0, task.state.usage and step.calls or 0
  for number = 1, math.min(calls, MOST_CALLS) do
    local id = call_id(task, step, number)
    local nested = id and open_task(id)
    cost = cost + (nested and nested.state.usage and nested.state.usage.cost_micros or 0)
  end
  return cost
end

local function leave_to_be_copied(task, step, attempt)
  local MOST_DRAWN, KEPT_MS = 200, 10000
  local drawn, key = attempt.drawn, KEY.DRAWN .. attempt.drawn.comparison
  if call('LLEN', key) >= MOST_DRAWN then return call('HINCRBY', KEY.COMPARISON .. drawn.comparison, 'dropped', 1) end
  local answer = {agent_id = step.agent, signal = drawn.signal, ms = attempt.agent_ms, cost_micros = step.cost_micros}
  call('LPUSH', key, encode({task = task.id, step = step.id, answer = answer, session = drawn.session}))
  call('PEXPIRE', key, KEPT_MS)
end

-- Only the current attempt speaks for a step's remote work. What a stale one has started is nobody's, and is cancelled.
local function note_remote(step, remote)
  local is_known = step and step.remote and step.remote.id == remote.id
  if not step or step.lease ~= args.lease then
    if not is_known and not remote.ended then remotes.cancel(remote) end
  elseif remote.ended then
    step.remote = nil
  else
    if step.remote and not is_known then remotes.abandon(step) end
    remote.edited, remote.ended = some(remote.edited), nil
    step.remote = remote
  end
end

local task = open_live_task(args.task)
local step, attempt = task and open_live_step(task, args.step), args.attempt
if args.remote then note_remote(step, args.remote) end
if not task then return {gone = true} end
if not step or step.lease ~= args.lease then
  if args.usage and not attempt.unanswered then reports.add_late(task, args.lease, args.usage) end
  return progress(task)
end
if args.order.kind == 'defer' and step.place == 'deferred' then return progress(task) end
if args.if_expired and (tonumber(call('ZSCORE', KEY.LEASES, ref_of(task, step))) or math.huge) > now then return progress(task) end

if args.usage then reports.add(task, step, args.usage) end
local agent, event = open_agent(step.agent), {}
if attempt.outcome == 'unserved' and args.order.kind == 'reroute' then -- no tool ran, so it was no attempt
  event = {attempt = step.attempts, outcome = attempt.outcome, agent_ms = 0}
  step.attempts, step.front = step.attempts - 1, true
elseif args.order.kind ~= 'defer' then
  step.agent_version = attempt.agent_version
  if step.agent_version then -- the agents that have served the task at this version
    local agents = get(task, 'version:' .. step.agent_version) or ' '
    if not agents:find(' ' .. agent.id .. ' ', 1, true) then put(task, 'version:' .. step.agent_version, agents .. agent.id .. ' ') end
  end
  attempt.agent_ms = attempt.agent_ms or math.max(now - step.started_at, 0)
  event = {attempt = step.attempts, outcome = attempt.outcome, agent_ms = attempt.agent_ms, error = attempt.error or args.order.unmet}
  note_health(agent, task, step, attempt)
  count(agent, attempt, task.state.shadow)
  step.cost_micros = (step.usage or step.calls) and cost_of(task, step) or nil
  if attempt.drawn then leave_to_be_copied(task, step, attempt) end
  if attempt.observation then
    local seen = attempt.observation
    call('RPUSH', KEY.OBSERVATIONS, encode({seen[1], seen[2], seen[3], seen[4] or cjson.null, attempt.agent_ms, now, step.cost_micros}))
  end
  if attempt.error then task.state.troubled_at = task.state.troubled_at or now end
  -- A failed probe does not restart the step's wait for an agent.
  step.front, step.queued_at, step.not_before, step.waiting_since = true, nil, nil, step.probe and step.waiting_since
end
if args.closes_breaker and step.probe == agent.opened_at then
  for _, field in ipairs({'failures', 'opened_at', 'probes'}) do set_agent(agent, field, nil) end
end
if args.session then sessions.write(task, args.session) end
if not attempt.unanswered and args.order.kind ~= 'defer' then task.answer = {lease = step.lease, outcome = attempt.outcome} end
carry_out(task, step, args.order, event)
-- A rescued step is about to ask for its slot again, so the backlog does not get it yet.
if attempt.outcome == 'lost' and args.order.kind == 'reroute' then agent.freed, step.rescued = nil, true end

local reply = progress(task)
reply.recorded = true
return reply
