-- Carries out orders for steps that have not changed since they were read.
-- In:     task, orders, revision (of the fleet that decided them)
-- Out:    progress; `agent_was_down` if an order was for an agent that is down; `outdated` if the fleet has changed
-- Events: those of the orders
-- Uses: orders

local task = open_live_task(args.task)
if not task then return {gone = true} end
local outdated = args.revision ~= fleet_revision()
for _, order in ipairs(outdated and {} or args.orders) do
  local step = open_step(task, order.step)
  if step and step.version == order.version then
    if has_turn(task) then carry_out(task, step, order, {}) else await_turn(task, step) end
  end
end
local reply = progress(task)
reply.agent_was_down, reply.outdated = task.agent_was_down, outdated or nil
return reply
