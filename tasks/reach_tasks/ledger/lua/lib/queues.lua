-- Uses: steps, limits
-- An agent's backlog. `queued` has the steps that wait only for a worker; `held` those that something has no room for yet.
-- Both sort by band, then time. Band 0 is for rescues, retries and nested calls; 1 to 3 are high, normal, low. These are for
-- one tenant, the agent's `resident`, and in `queued` they mirror Celery's lists.
-- Band 4 is for steps that only one version of a Python agent can serve; each version has a list of its own.
-- The other bands are described in fair_queues.lua and parking.lua.

local releases_left = 400 -- in this run; the sweeper sees to the rest
local EPOCH_MS = 1577836800000 -- microseconds since 2020 fit in a band until 2083

local function place_in_line(band, ms)
  return band * BAND_SPAN + (ms - EPOCH_MS) * 1000
end

local function count_in_bands(key, first, last)
  return call('ZCOUNT', key, first * BAND_SPAN, (last + 1) * BAND_SPAN - 2)
end

local function first_in_bands(key, first, last)
  return call('ZRANGE', key, first * BAND_SPAN, (last + 1) * BAND_SPAN - 2, 'BYSCORE', 'LIMIT', 0, 1)[1]
end

-- kombu's name for the list of one priority, which workers read.
local function celery_list(agent, band, version)
  local queue = agent.id == KEY.CONTROL_QUEUE and agent.id or KEY.QUEUE .. agent.id
  return band == 0 and queue or queue .. '\6\22' .. (version and 'v' .. version or band < 0 and band + 4 or band * 3)
end

-- Where a band's messages are. While tenants share the agent, the resident's lists are out of the workers' sight.
local function queue_list(agent, band, version)
  return agent.shared and band >= 0 and band <= 3 and KEY.SET_ASIDE .. agent.id .. '|' .. band or celery_list(agent, band, version)
end

-- The `seq` of the oldest message in a list: false for an empty list, nil for a message that is not ours.
local function oldest_seq(list)
  local message = call('LINDEX', list, -1)
  return message and tonumber(message:match('^{"seq":(%d+)'))
end

local function band_of(task, step)
  return (step.front or task.state.caller) and 0 or task.state.band
end

-- Among steps that wait for room, nested calls come first, since they may have room when no other has.
local function held_band(task, step)
  return task.state.caller and -1 or band_of(task, step)
end

-- How many steps like this one the agent and its quota have room for.
local function room_for(task, step, agent)
  return math.min(room(agent, task.state.caller), agent.quota and limits.quota_room(task, step, agent) or math.huge)
end

-- Whether the agent has room that the steps in these bands of its queue have not spoken for.
-- One that it overtakes finds no room when it is claimed, and is held again.
local function has_room_behind(task, step, agent, first_band, last_band)
  local free = room_for(task, step, agent)
  if free == math.huge or free <= 0 then return free > 0 end
  return free > count_in_bands(KEY.QUEUED .. agent.id, first_band, last_band)
end

-- The same, for a step that would go to the workers now. Under a quota, that takes the agent's turn.
local function may_send(task, step, agent, last_band)
  if not agent.quota then return has_room_behind(task, step, agent, FRONT_TURN_BAND, last_band) end
  local quota = quotas.of(agent)
  local ahead = count_in_bands(KEY.QUEUED .. agent.id, FRONT_TURN_BAND, last_band)
  local to_others, just_sent = quotas.sent(quota, agent)
  local free = limits.quota_room(task, step, agent, to_others)
  local waits_for_workers = ahead > just_sent and free <= ahead
  if room(agent, task.state.caller) > ahead and not waits_for_workers then
    -- The agent whose turn it is may be waiting for attempts that wait for this very call.
    local slots = 'slots|' .. quota.name
    local out_of_turn = task.state.caller and reservations.all(slots).holders > reservations.active(slots).holders
    return quotas.take_turn(quota, agent, free > ahead, limits.tokens_needed(task, step, quota) or 0, out_of_turn)
  end
  quotas.stop_waiting(quota, agent)
  return false
end

local function next_seq(agent)
  set_agent(agent, 'seq', math.max((agent.seq or 0) + 1, place_in_line(0, now) + clock[2] % 1000))
  return agent.seq
end

local function push(task, step, agent, message, band)
  local seq = next_seq(agent)
  band = step.for_version and VERSION_BAND or band
  call('LPUSH', queue_list(agent, band, step.for_version), string.format('{"seq":%.0f,', seq) .. message:sub(2))
  call('ZADD', KEY.QUEUED .. agent.id, band * BAND_SPAN + seq, ref_of(task, step))
  step.place = 'queued'
end

local function held_score(task, step, agent)
  local band = held_band(task, step)
  return step.waiting_since < now and place_in_line(band, step.waiting_since) or band * BAND_SPAN + next_seq(agent)
end

local function hold(task, step, agent, message, score)
  put(task, 'message:' .. step.id, message)
  call('ZADD', KEY.HELD .. agent.id, score, ref_of(task, step))
  step.place, agent.freed = 'held', true
end

-- Takes a step that waits in the ledger out of its place there, and gives its message.
local function take_out(task, step)
  local message = get(task, 'message:' .. step.id)
  leave_backlog(task, step)
  touch(task, step)
  return message
end

local function mark_released(task, step)
  mark(task, step, 'DISPATCHED')
  emit(task, step, {type = 'released'})
end
