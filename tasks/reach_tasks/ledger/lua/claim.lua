-- Starts an attempt: takes a lease, a slot of its agent and its reservations. Succeeds once, however many messages ask.
-- In:     task, step, agent, lease, secret, worker, max_gather_bytes, once (what the worker's own class marks so)
-- Out:    progress and head; if claimed, also step, fields (params and session), upstream, blobs, journals, wait_ms, signing_secret
-- Events: started
-- Uses: dispatch, turns, payloads

local task, agent = open_live_task(args.task), open_agent(args.agent)
if agent.shared or agent.quota then agent.freed = true end
if not task then return {gone = true} end
if task.state.turn then turns.stop_if_interrupted(task) end
local step = open_live_step(task, args.step)

local function fits(found)
  for _, each in ipairs(found) do
    if each.free <= 0 then return false end
  end
  return room_for(task, step, agent) > 0
end

local function start(found)
  local pacer = pacer_of(agent)
  local at = math.max(step.not_before or now, (next_call(agent)))
  local wait_ms = ((found[1] or agent.quota) and limits.reserve(task, step, agent, found, at) or at) - now
  if agent.interval_ms then set_agent(agent, 'next_call_at', now + wait_ms + agent.interval_ms) end
  if pacer.pace then set_agent(pacer, 'last_call_at', now + wait_ms) end
  move(task, step, 'RUNNING')
  if step.stream then streams.reset(task, step) end
  step.place, step.lease, step.secret, step.started_at = 'running', args.lease, args.secret, now + math.ceil(wait_ms)
  step.attempts, step.probe, step.paced_at = step.attempts + 1, agent.opened_at, pacer.paced_at
  step.once = call('SISMEMBER', KEY.AT_MOST_ONCE, step.capability) == 1 or (args.once or {})[step.capability]
  local link = step.once and task
  while link and not link.state.reached_once do
    link.state.reached_once, link.touched = true, true
    link = link.state.caller and open_task(link.state.caller)
  end
  if step.probe then set_agent(agent, 'probes', (agent.probes or 0) + 1) end
  task.state.running = task.state.running + 1
  tenants.count(task, 'running', 1)
  call('HSET', KEY.RUNNING .. agent.id, args.lease, ref_of(task, step))
  call('ZADD', KEY.LEASES, now + LEASE_MS, ref_of(task, step))
  emit(task, step, {type = 'started', attempt = step.attempts, worker = args.worker, queue_wait_ms = math.max(step.started_at - step.queued_at, 0)})
end

local function upstream()
  local results, size = {}, 0
  for _, id in ipairs(decode(step.upstream_of and get(task, 'needs:' .. step.upstream_of) or '[]')) do
    results[id] = get(task, 'result:' .. id) or 'null'
    size = size + unpacked_size(results[id])
    if size > args.max_gather_bytes then return nil end
  end
  return results
end

local ours = step and step.agent == agent.id
local backed_off = ours and step.status == 'RETRYING' and step.not_before <= now + RATE_HORIZON_MS
if ours and (step.place == 'queued' or backed_off) then
  local found, overrun = {}, nil
  if may_be_limited(task) then found, overrun = limits.room(task, step) end
  if found and fits(found) then start(found) else make_ready(task, step) end
  if overrun then step.over_budget, agent.freed = overrun, true end
end

local reply = progress(task)
reply.head = get(task, 'head')
if ours and step.lease == args.lease then -- also when the reply to this same claim was lost
  reply.step, reply.upstream, reply.wait_ms = step, upstream(), math.max(step.started_at - now, 0)
  -- The first of these that exists is what the step is sent.
  reply.fields = {}
  for _, field in ipairs({'shown:' .. step.id, 'params:' .. step.id, 'params:' .. (step.id:match(NESTED_ID) or '')}) do
    reply.fields[field] = get(task, field) or cjson.null
    if reply.fields[field] ~= cjson.null then break end
  end
  attach_blobs(reply, task, reply.fields, reply.upstream or {})
  reply.fields.session = task.state.session and get(task, 'session') or cjson.null
  reply.journals = step.journals and journals.fields(step)
  reply.snapshot = task.state.snapshot and sessions.small_snapshot(task)
  reply.fields.request = (task.state.session or task.state.planning) and get(task, 'request') or cjson.null
  reply.signing_secret = agent.alive_until and call('HGET', KEY.WEBHOOK_SECRETS, 'agent:' .. agent.id) or nil
end
return reply
