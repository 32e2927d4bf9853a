-- The writes of an agent's breaker that cannot wait for the end of the attempt.
-- In:     agent, action (`count` or `open`), task, step, lease
-- Out:    failures in a row; 0 for an attempt that is stale
-- Uses: steps

local agent, task = open_agent(args.agent), open_task(args.task)
local step = task and open_step(task, args.step)
-- An attempt that began before the breaker last opened says nothing new.
if not step or step.lease ~= args.lease or step.probe ~= agent.opened_at then return {failures = 0} end
if args.action == 'count' then
  if step.counted ~= step.attempts then set_agent(agent, 'failures', (agent.failures or 0) + 1) end
  step.counted = step.attempts -- the same attempt is settled again when a reply from Redis is lost
  touch(task, step)
else
  set_agent(agent, 'opened_at', now)
  set_agent(agent, 'probes', nil)
end
return {failures = agent.failures or 0}
