-- Pauses an agent, or resumes it. Resuming also lets an open breaker probe at once.
-- In:     agent, paused
-- Uses: agents

local agent = open_agent(args.agent)
set_agent(agent, 'paused', args.paused and 1 or nil)
if not args.paused and breaker_of(agent) == 'open' then set_agent(agent, 'opened_at', now - agent.open_ms) end
