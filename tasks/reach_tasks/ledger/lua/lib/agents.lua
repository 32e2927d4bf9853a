-- An agent's live state, and how much more work it has room for.

local RATE_HORIZON_MS = 300 -- how far ahead a rate-limited call may be booked; longer than a sweeper's tick
local AGENT_FIELDS = {
  'registered', 'max_concurrency', 'interval_ms', 'open_ms', 'max_probes', 'paused', 'alive_until',
  'failures', 'opened_at', 'probes', 'next_call_at', 'seq', 'down_since', 'streak',
  'pace', 'paced_at', 'pace_streak', 'last_call_at', 'recovered_at', 'recovered_after', 'excused_at',
  'shared', 'virtual_time', 'resident', 'quota',
}
local TEXT_FIELDS = {resident = true, quota = true}
local BAND_SPAN = 2e15 -- the bands of its backlog, which queues.lua describes
local FRONT_TURN_BAND, TURN_BAND, VERSION_BAND, LINE_BAND, PARKED_BAND = -3, -2, 4, 5, 6
local FULL_PACE = 2000 -- calls a second at which a throttled agent has recovered
local agents = {}

local function open_agent(id)
  if agents[id] then return agents[id] end
  local agent = {id = id, key = KEY.AGENT .. id, changed = {}}
  for index, value in ipairs(call('HMGET', agent.key, unpack(AGENT_FIELDS))) do
    if value then agent[AGENT_FIELDS[index]] = TEXT_FIELDS[AGENT_FIELDS[index]] and value or tonumber(value) end
  end
  agent.registered = agent.registered or id == KEY.CONTROL_QUEUE
  agents[id] = agent
  return agent
end

local function set_agent(agent, field, value)
  if agent[field] == value then return end
  agent[field], agent.changed[field] = value, true
end

table.insert(before_reply, function()
  for _, agent in pairs(agents) do
    for field in pairs(agent.changed) do
      if agent[field] then call('HSET', agent.key, field, agent[field]) else call('HDEL', agent.key, field) end
    end
  end
end)

-- Whose pace a 429 cuts. The agents of a quota share one, which is kept like an agent's.
local function pacer_of(agent)
  if not agent.quota then return agent end
  local pacer = open_agent('quota:' .. agent.quota)
  pacer.registered = true
  return pacer
end

local function breaker_of(agent)
  if not agent.opened_at then return 'closed' end
  return now < agent.opened_at + (agent.open_ms or 0) and 'open' or 'half-open'
end

local function workers_of(agent)
  agent.workers = agent.workers or call('ZCOUNT', KEY.WORKERS .. agent.id, now, '+inf')
  return agent.workers
end

-- Why no attempt may start, whatever the workers do.
local function barred(agent)
  return not agent.registered and 'gone' or agent.paused and 'paused'
    or agent.alive_until and agent.alive_until < now and 'offline'
    or breaker_of(agent) == 'open' and 'breaker_open' or nil
end

-- The calls a second that a throttled agent is given, else nil. It grows ever faster while no 429 comes.
local function pace_of(agent)
  local pace = agent.pace and agent.pace * (1 + ((now - agent.paced_at) / 3000) ^ 3)
  return pace and pace < FULL_PACE and pace or nil
end

-- When the next call may start, and the time between calls, under its rate limit and its pace; nil with neither.
local function next_call(agent)
  local pace, at, interval = pace_of(agent), agent.interval_ms and agent.next_call_at or now, agent.interval_ms
  if pace then
    at, interval = math.max(at, (agent.last_call_at or 0) + 1000 / pace), math.max(interval or 0, 1000 / pace)
  end
  return math.max(at, now), interval
end

-- How many more attempts may start now. A nested call may use the slots of attempts that wait on
-- calls of their own; otherwise two full agents that call each other would wait for ever.
local function room(agent, nested)
  if barred(agent) then return 0 end
  local free = math.huge
  if agent.max_concurrency then
    free = agent.max_concurrency - call('HLEN', KEY.RUNNING .. agent.id) + (nested and call('SCARD', KEY.CALLING .. agent.id) or 0)
  end
  local at, interval = next_call(agent)
  if interval then free = math.min(free, math.floor((now + RATE_HORIZON_MS - at) / interval) + 1) end
  if agent.opened_at then free = math.min(free, agent.max_probes - (agent.probes or 0)) end
  return free
end

-- For how long it has been seen not to work; nil while it works. Half-open is not yet working.
local function downtime(agent)
  local is_down = agent.opened_at or barred(agent) or workers_of(agent) == 0
  set_agent(agent, 'down_since', is_down and (agent.down_since or now) or nil)
  return agent.down_since and now - agent.down_since
end

local function is_throttled(agent)
  local pace = pace_of(pacer_of(agent))
  return pace and (call('ZCOUNT', KEY.HELD .. agent.id, '-inf', PARKED_BAND * BAND_SPAN - 2) + 1) * 1000 / pace > PATIENCE_MS
end

-- Why the agent should be given no more steps.
local function outage(agent)
  local probing = agent.opened_at and (agent.probes or 0) + call('ZCARD', KEY.QUEUED .. agent.id) >= (agent.max_probes or 0)
  return barred(agent) or probing and 'breaker_open' or workers_of(agent) == 0 and 'no_worker'
    or is_throttled(agent) and 'throttled' or nil
end

local function wants_probe(agent)
  return agent.opened_at and not outage(agent) or nil
end
