-- An agent's heartbeat. Once it has sent one, it is offline whenever they stop.
-- In:     agent, for_ms, endpoint (when it registers)
-- Uses: agents

local agent = open_agent(args.agent)
if not agent.registered or args.agent == KEY.CONTROL_QUEUE then return end
set_agent(agent, 'alive_until', now + args.for_ms)
if args.endpoint then call('HSET', KEY.AGENT .. agent.id, 'own_endpoint', args.endpoint) end
