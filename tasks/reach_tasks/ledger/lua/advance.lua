-- Carries out orders for steps that have not changed since they were read.
-- In:     task, orders, blobs, revision (of the fleet that decided them)
-- Out:    progress; `recorded` if any was carried out; `done`, how many the run's budget covered;
--         `agent_was_down` if an order was for an agent that is down; `outdated` if the fleet has changed
-- Events: those of the orders
-- Uses: orders

local task = open_live_task(args.task)
if not task then return {gone = true} end
local outdated, done, recorded = args.revision ~= fleet_revision(), 0, nil
for _, order in ipairs(outdated and {} or args.orders) do
  if done > 0 and not has_budget() then break end
  done = done + 1
  local step = open_live_step(task, order.step)
  if step and step.version == order.version then
    if has_turn(task) then recorded = carry_out(task, step, order, {}) or recorded else turns.await(task, step) end
  end
end
local reply = progress(task)
reply.agent_was_down, reply.outdated, reply.recorded = task.agent_was_down, outdated or nil, recorded
reply.done = done
return reply
