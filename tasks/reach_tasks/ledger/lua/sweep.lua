-- One round of the sweeper: tends each backlog, and lends out whatever has come due.
-- In:     sweeper (its id)
-- Out:    nothing unless it is this sweeper's turn; then due, expired (leases), down {agent: ms}, observed, revision
-- Events: released, rescued
-- Uses: dispatch, pulse

local TURN_MS, LOAN_MS, SIGHTING_MS, MOST, MOST_LIMITS = 700, 2000, 750, 200, 50

local too_soon = note_pulse()
local holder = call('GET', KEY.SWEEPER)
if holder and holder ~= args.sweeper then return {} end
call('SET', KEY.SWEEPER, args.sweeper, 'PX', TURN_MS)

-- The oldest message for any one version. Those for a version with no worker are dropped, and so count as lost.
local function oldest_for_a_version(agent)
  local oldest, versions = false, call('ZRANGE', KEY.LIVE_VERSIONS .. agent.id, 0, -1, 'WITHSCORES')
  for index = 1, #versions, 2 do
    local list = queue_list(agent, VERSION_BAND, versions[index])
    if tonumber(versions[index + 1]) < now then
      call('UNLINK', list)
      call('ZREM', KEY.LIVE_VERSIONS .. agent.id, versions[index])
    end
    local seq = oldest_seq(list)
    oldest = seq and math.min(seq, oldest or seq) or oldest
  end
  return oldest
end

-- Queues are first in, first out. So a step older than the oldest message has been popped, and if it
-- is still unclaimed at the next sighting, whoever popped it is dead.
local function rescue_lost(agent)
  local last = decode(call('HGET', agent.key, 'sighting') or '{"at": 0}')
  if now - last.at < SIGHTING_MS then return end
  local sighting = {at = now}
  for _, band in ipairs({FRONT_TURN_BAND, TURN_BAND, 0, 1, 2, 3, VERSION_BAND}) do
    local name, first = 'band' .. band, band * BAND_SPAN
    local popped = last[name] and call('ZRANGE', KEY.QUEUED .. agent.id, first, first + last[name] - 1, 'BYSCORE', 'LIMIT', 0, 500)
    for _, ref in ipairs(popped or {}) do
      if not has_budget() then return end
      local task, step = open_ref(ref)
      if step then
        move(task, step, 'ROUTING', now)
        step.front, step.rescued = true, true
        emit(task, step, {type = 'rescued'})
      else
        call('ZREM', KEY.QUEUED .. agent.id, ref)
      end
    end
    local oldest
    if band == VERSION_BAND then oldest = oldest_for_a_version(agent) else oldest = oldest_seq(queue_list(agent, band)) end
    if oldest == false then oldest = (agent.seq or 0) + 1 end
    sighting[name] = oldest and string.format('%.0f', oldest)
  end
  call('HSET', agent.key, 'sighting', encode(sighting))
end

-- Messages whose steps have moved on would make an autoscaler start a worker for nothing.
local function drop_stale_messages(agent)
  for _, band in ipairs({FRONT_TURN_BAND, TURN_BAND, 0, 1, 2, 3}) do
    local list = queue_list(agent, band)
    while has_budget() do
      local seq = oldest_seq(list)
      if not seq or call('ZCOUNT', KEY.QUEUED .. agent.id, band * BAND_SPAN + seq, band * BAND_SPAN + seq) > 0 then break end
      call('RPOP', list)
      spend(0.3)
    end
  end
end

-- Tasks mostly expire oldest first. A few others are drawn too, since the oldest may be a call that is kept for its caller.
local function forget_expired(index)
  for _ = 1, 60 do
    local ids, forgotten = call('ZRANDMEMBER', index, 8), 0
    for _, id in ipairs(call('ZRANGE', index, 0, 7)) do ids[#ids + 1] = id end
    for _, id in ipairs(ids) do
      if call('EXISTS', KEY.TASK .. id) == 0 then forgotten = forgotten + call('ZREM', index, id) end
    end
    if forgotten == 0 then return end
  end
end

local down = {}
for _, id in ipairs(call('SMEMBERS', KEY.BUSY)) do
  local agent = open_agent(id)
  local down_ms = downtime(agent)
  if workers_of(agent) == 0 then drop_stale_messages(agent) end
  if call('EXISTS', KEY.QUEUED .. id, KEY.HELD .. id) == 0 and not agent.shared then
    call('SREM', KEY.BUSY, id)
  else
    if not too_soon then
      down[id] = down_ms or is_throttled(agent) and 0 or nil
      rescue_lost(agent)
    end
    agent.freed = true
  end
end
local reached = call('ZRANGE', KEY.REACHED_LIMITS, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST_LIMITS)
for _, limit in ipairs(reached) do changed_limits[limit] = true end
release_freed()

for _, status in ipairs(FINAL_OF_TASKS) do forget_expired(KEY.INDEX .. status) end

local due = call('ZRANGE', KEY.DUE, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST)
for _, entry in ipairs(due) do call('ZADD', KEY.DUE, now + LOAN_MS, entry) end
local expired = too_soon and {} or call('ZRANGE', KEY.LEASES, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST)
return {
  turn = true, more = #due == MOST or #expired == MOST or not has_budget() or #reached == MOST_LIMITS or releases_left <= 0,
  due = some(due), expired = some(expired), down = down,
  observed = call('EXISTS', KEY.OBSERVATIONS) == 1, revision = fleet_revision(),
}
