-- Agents' live state.
-- In:     agents, in_detail
-- Out:    agents {id: {outage, down_ms, load, success_rate, and in detail what `reach list` shows}}
-- Uses: queues

local function oldest_wait_ms(agent)
  local oldest = now
  for _, key in ipairs({KEY.QUEUED .. agent.id, KEY.HELD .. agent.id}) do
    for band = -1, 3 do
      local first = band * BAND_SPAN
      local score = call('ZRANGE', key, first, first + BAND_SPAN - 1, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
      if score then oldest = math.min(oldest, math.floor((score - first) / 1000) + EPOCH_MS) end
    end
  end
  return now - oldest
end

local found = {}
for _, id in ipairs(args.agents) do
  local agent = open_agent(id)
  local queued, running = call('ZCARD', KEY.QUEUED .. id) + call('ZCARD', KEY.HELD .. id), call('HLEN', KEY.RUNNING .. id)
  local health = {
    outage = outage(agent), down_ms = downtime(agent), load = queued + running, success_rate = agent.success_rate,
  }
  found[id] = args.in_detail and {
    outage = health.outage, workers = workers_of(agent), queued = queued, running = running, breaker = breaker_of(agent),
    failures = agent.failures or 0, oldest_wait_ms = oldest_wait_ms(agent), held = call('ZCARD', KEY.HELD .. id),
    recent = some(call('LRANGE', KEY.RECENT .. id, 0, 199)),
  } or health
end
return {agents = found}
