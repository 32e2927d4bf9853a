-- Pauses an agent, or resumes it. Resuming also lets an open breaker probe at once.
-- An agent's `paused` is the time of its latest pause.
-- In:     agent, paused, paused_before (refuse if it has been paused since)
-- Out:    refused
-- Uses: agents

local agent = open_agent(args.agent)
if args.paused_before and agent.paused and agent.paused >= args.paused_before then return {refused = true} end
set_agent(agent, 'paused', args.paused and now or nil)
if not args.paused and breaker_of(agent) == 'open' then set_agent(agent, 'opened_at', now - agent.open_ms) end
