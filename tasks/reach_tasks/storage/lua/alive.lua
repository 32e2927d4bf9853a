-- An agent's heartbeat. Once it has sent one, it is offline whenever they stop.
-- In:     agent, for_ms
-- Uses: agents

local agent = open_agent(args.agent)
if agent.registered and args.agent ~= KEY.CONTROL_QUEUE then set_agent(agent, 'alive_until', now + args.for_ms) end
