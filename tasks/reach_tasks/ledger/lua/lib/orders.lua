-- Uses: other_orders
-- Carrying out the orders of reach_routing/model/orders.py. `event` has what the caller wants recorded with it.
-- These are the two that every step gets; other_orders.lua has the rest.

local function any_agent(agent_ids, test)
  for _, id in ipairs(agent_ids) do
    if test(open_agent(id)) then return true end
  end
end

function ORDERS.queue(task, step, order, event)
  local agent = open_agent(order.agent)
  if not order.wait and (outage(agent) or any_agent(order.rivals, outage) or any_agent(order.outranked, wants_probe)) then
    task.agent_was_down = true
    if not step.place then make_ready(task, step) end
    return
  end
  if step.place and step.agent == agent.id then -- it stays where it is
    if not order.wait or step.status == 'WAITING' then return end
    mark(task, step, 'WAITING')
  else
    vacate(task, step)
    if step.agent ~= agent.id then step.throttles = nil end
    step.agent, step.capability, step.for_version = agent.id, order.capability, order.for_version
    if (step.not_before or 0) > now then step.queued_at = nil end -- it has moved in mid-backoff
    step.not_before = nil
    task.state.agent = agent.id
    put(task, 'agent:' .. agent.id, '')
    put(task, 'capability:' .. order.capability, '')
    step.queued_at, step.waiting_since = step.queued_at or now, step.waiting_since or now
    enqueue(task, step, agent, order.message)
    mark(task, step, (order.wait or step.place == 'held') and 'WAITING' or 'DISPATCHED')
  end
  event.type, event.capability, event.why = 'routed', order.capability, order.why ~= '{}' and order.why or nil
  emit(task, step, event)
end

function ORDERS.finish(task, step, order, event)
  if step.made and not step.halted then return stopping.halt(task, step, order.error) end -- some of its items may be running
  end_step(task, step, order, event)
end

local function carry_out(task, step, order, event)
  local version = step.version
  ORDERS[order.kind](task, step, order, event)
  if step.version == version or (order.kind == 'queue' and step.status == 'ROUTING') then return end -- refused
  store_blobs(task)
  step.history = order.history or step.history
  if order.params then put(task, 'params:' .. step.id, order.params) end
  if order.meta then
    put(task, 'meta:' .. step.id, order.meta)
    step.has_meta = true
  end
  if order.unaccepted then put(task, 'unaccepted:' .. step.id, order.unaccepted) end
  if task.state.has_halted then stopping.halt_step(task, step) end
  return true
end
