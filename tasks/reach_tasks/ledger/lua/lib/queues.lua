-- Uses: steps
-- An agent's backlog. `queued` mirrors its Celery queue; `held` is for steps that it has no room for yet.
-- Both sort by band, then time. Band 0 is for rescues, retries and nested calls; 1 to 3 are high, normal, low.
-- Band 4 is for steps that only one version of a Python agent can serve; each version has a list of its own.

local BAND_SPAN = 2e15
local VERSION_BAND = 4
local releases_left = 400 -- in this run; the sweeper sees to the rest
local EPOCH_MS = 1577836800000 -- microseconds since 2020 fit in a band until 2083

local function place_in_line(band, ms)
  return band * BAND_SPAN + (ms - EPOCH_MS) * 1000
end

-- kombu's name for the list of one priority.
local function queue_list(agent, band, version)
  local queue = agent.id == KEY.CONTROL_QUEUE and agent.id or KEY.QUEUE .. agent.id
  return band == 0 and queue or queue .. '\6\22' .. (version and 'v' .. version or band * 3)
end

-- The `seq` of the oldest message in a list: false for an empty list, nil for a message that is not ours.
local function oldest_seq(list)
  local message = call('LINDEX', list, -1)
  return message and tonumber(message:match('^{"seq":(%d+)'))
end

local function band_of(task, step)
  return (step.front or task.state.caller) and 0 or task.state.band
end

-- Whether the agent has room that the steps queued ahead of this one have not spoken for.
-- One that it overtakes finds no room when it is claimed, and is held again.
local function has_room_for(task, step, agent)
  local free = room(agent, task.state.caller)
  if free == math.huge or free <= 0 then return free > 0 end
  return free > call('ZCOUNT', KEY.QUEUED .. agent.id, 0, (band_of(task, step) + 1) * BAND_SPAN - 1)
end

local function next_seq(agent)
  set_agent(agent, 'seq', math.max((agent.seq or 0) + 1, place_in_line(0, now) + clock[2] % 1000))
  return agent.seq
end

local function push(task, step, agent, message)
  local band, seq = step.for_version and VERSION_BAND or band_of(task, step), next_seq(agent)
  call('LPUSH', queue_list(agent, band, step.for_version), string.format('{"seq":%.0f,', seq) .. message:sub(2))
  call('ZADD', KEY.QUEUED .. agent.id, band * BAND_SPAN + seq, ref_of(task, step))
  step.place = 'queued'
end

local function hold(task, step, agent, message)
  local band = task.state.caller and -1 or band_of(task, step)
  local place = step.waiting_since < now and place_in_line(band, step.waiting_since) or band * BAND_SPAN + next_seq(agent)
  put(task, 'message:' .. step.id, message)
  call('ZADD', KEY.HELD .. agent.id, place, ref_of(task, step))
  step.place, agent.freed = 'held', true
end

local function enqueue(task, step, agent, message)
  if call('EXISTS', KEY.HELD .. agent.id) == 0 and has_room_for(task, step, agent) then
    push(task, step, agent, message)
  else
    hold(task, step, agent, message)
  end
  agent.is_busy = agent.is_busy or call('SADD', KEY.BUSY, agent.id)
end

-- Moves held steps to the Celery queue while there is room.
local function release(agent)
  while releases_left > 0 do
    local ref = call('ZRANGE', KEY.HELD .. agent.id, 0, 0)[1]
    if not ref then return end
    local task, step = open_ref(ref)
    if not step or step.place ~= 'held' then
      call('ZREM', KEY.HELD .. agent.id, ref)
    elseif has_room_for(task, step, agent) then
      local message = get(task, 'message:' .. step.id)
      move(task, step, 'DISPATCHED')
      push(task, step, agent, message)
      emit(task, step, {type = 'released'})
    else
      return
    end
    releases_left = releases_left - 1
  end
end

table.insert(before_reply, function()
  local freed = {}
  for _, agent in pairs(agents) do freed[#freed + 1] = agent.freed and agent or nil end
  for _, agent in ipairs(freed) do release(agent) end
end)
