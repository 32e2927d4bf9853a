-- Agents' live state.
-- In:     agents, in_detail
-- Out:    agents {id: {outage, down_ms, load, success_rate, and in detail what `reach list` shows}}
-- Uses: queues, tally, versions

local function oldest_wait_ms(agent)
  local oldest = now
  for _, key in ipairs({KEY.QUEUED .. agent.id, KEY.HELD .. agent.id}) do
    for band = FRONT_TURN_BAND, PARKED_BAND do
      local ref = first_in_bands(key, band, band)
      local step = ref and select(2, open_ref(ref))
      oldest = math.min(oldest, step and step.waiting_since or now)
    end
  end
  return now - oldest
end

-- The message is kept with its task, and erased with it.
local function last_error(agent)
  local text = call('HGET', agent.key, 'last_error')
  local error = text and decode(text) or nil
  if error then error.message = call('HGET', KEY.TASK .. error.task_id, 'error:' .. agent.id) or 'its task is gone' end
  return error
end

local found = {}
for _, id in ipairs(args.agents) do
  local agent = open_agent(id)
  local queued, running = call('ZCARD', KEY.QUEUED .. id) + call('ZCARD', KEY.HELD .. id), call('HLEN', KEY.RUNNING .. id)
  local succeeded, failed = tally_of(agent)
  local versions, newest_is_away = live_versions(id)
  local health = {
    outage = outage(agent), down_ms = downtime(agent), load = queued + running, wants_probe = wants_probe(agent),
    success_rate = succeeded + failed > 0 and succeeded / (succeeded + failed) or nil,
    versions = some(versions), newest_is_away = newest_is_away,
  }
  found[id] = args.in_detail and {
    outage = health.outage, workers = workers_of(agent), queued = queued, running = running, breaker = breaker_of(agent),
    failures = agent.failures or 0, oldest_wait_ms = oldest_wait_ms(agent), held = call('ZCARD', KEY.HELD .. id),
    succeeded = succeeded, failed = failed, pace = pace_of(pacer_of(agent)),
    long_streak = math.abs(agent.streak or 0) == LONG_STREAK and agent.streak or 0,
    backing_off = call('ZCARD', KEY.BACKING_OFF .. id), last_error = last_error(agent),
    recent = some(call('LRANGE', KEY.RECENT .. id, 0, 199)),
  } or health
end
return {agents = found}
