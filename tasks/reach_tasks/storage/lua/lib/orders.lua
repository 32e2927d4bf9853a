-- Uses: queues, endings
-- Carrying out the orders of reach_routing/orders.py. `event` has what the caller wants recorded with it.

local ORDERS = {}

local function any_is_down(agent_ids)
  for _, id in ipairs(agent_ids) do
    if outage(open_agent(id)) then return true end
  end
end

function ORDERS.queue(task, step, order, event)
  local agent = open_agent(order.agent)
  if not order.wait and (outage(agent) or any_is_down(order.rivals)) then
    task.doubted = true
    if not step.place then make_ready(task, step) end
    return
  end
  if step.place and step.agent == agent.id then -- it stays where it is
    if not order.wait or step.status == 'WAITING' then return end
    mark(task, step, 'WAITING')
  else
    vacate(task, step)
    step.agent, step.capability, step.not_before = agent.id, order.capability, nil
    task.state.agent = agent.id
    put(task, 'agent:' .. agent.id, '')
    step.queued_at, step.waiting_since = step.queued_at or now, step.waiting_since or now
    enqueue(task, step, agent, order.message)
    mark(task, step, (order.wait or step.place == 'held') and 'WAITING' or 'DISPATCHED')
  end
  event.type, event.capability, event.why = 'routed', order.capability, order.why ~= '{}' and order.why or nil
  emit(task, step, event)
end

function ORDERS.finish(task, step, order, event)
  end_step(task, step, order, event)
end

function ORDERS.expand(task, step, order, event)
  move(task, step, 'RUNNING')
  step.size, step.open = #order.children, #order.children
  task.state.fanned_out = (task.state.fanned_out or 0) + order.fans_out
  event.type, event.size = 'expanded', step.size
  emit(task, step, event)
  create_steps(task, order.children)
  if step.size == 0 then make_ready(task, step) end
end

function ORDERS.replan(task, step, order, event)
  move(task, step, 'SUCCEEDED')
  event.type, event.why = 'planned', order.why
  emit(task, step, event)
  task.changed[step.id] = nil
  call('HDEL', task.key, 'step:' .. step.id)
  for field, value in pairs(order.fields) do put(task, field, value) end
  local state = task.state
  state.plan, state.open, state.planning, state.workflow = order.digest, #order.children, nil, #order.children > 1 or nil
  create_steps(task, order.children)
end

function ORDERS.hand_over(task, step, order, event)
  put(task, 'shown:' .. step.id, order.shown)
  hand_over(task, step, order.reason, order.note, event)
end

function ORDERS.retry(task, step, order, event)
  move(task, step, 'RETRYING', now + order.delay_ms + order.grace_ms)
  step.not_before, step.queued_at = now + order.delay_ms, now + order.delay_ms
  event.type, event.delay_ms = 'retrying', order.delay_ms
  emit(task, step, event)
end

function ORDERS.reroute(task, step, order, event)
  if order.shown then put(task, 'shown:' .. step.id, order.shown) end
  make_ready(task, step)
  event.type = event.type or 'rerouting'
  emit(task, step, event)
end

function ORDERS.defer(task, step, order)
  call('ZREM', KEY.LEASES, ref_of(task, step))
  step.place, task.state.running = 'deferred', task.state.running - 1
  mark(task, step, 'WAITING', step.started_at + order.timeout_ms)
  if step.remote then watch_remote(step) end
  emit(task, step, {type = 'deferred', attempt = step.attempts})
end

local function carry_out(task, step, order, event)
  local version = step.version
  ORDERS[order.kind](task, step, order, event)
  if step.version == version or (order.kind == 'queue' and step.status == 'ROUTING') then return end -- refused
  step.history = order.history or step.history
  if order.params then put(task, 'params:' .. step.id, order.params) end
end
