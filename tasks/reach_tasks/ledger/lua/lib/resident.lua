-- Uses: queues
-- The steps of an agent's `resident`, the one tenant whose steps go straight to Celery's lists, or are held until there is room.

local fair -- fair_queues.lua defines it

local function resident_of(agent)
  return agent.resident or DEFAULT_TENANT
end

local function resident_has_room(task, step, agent)
  local band = band_of(task, step)
  if agent.shared then return has_room_behind(task, step, agent, 0, band) end
  return may_send(task, step, agent, band)
end

local function push_for_resident(task, step, agent, message)
  push(task, step, agent, message, band_of(task, step))
  if agent.shared then fair.join_rota(agent, resident_of(agent), task.state.caller) end
end

local function first_held(agent)
  return first_in_bands(KEY.HELD .. agent.id, -1, 3)
end

local function add_for_resident(task, step, agent, message)
  if not first_held(agent) and resident_has_room(task, step, agent) then
    push_for_resident(task, step, agent, message)
  else
    hold(task, step, agent, message, held_score(task, step, agent))
  end
end

-- Goes through the held steps of some bands, for as long as `release` finds room for them.
local function release_held(agent, first_band, last_band, release)
  while releases_left > 0 do
    local ref = first_in_bands(KEY.HELD .. agent.id, first_band, last_band)
    if not ref then return end
    local task, step = open_ref(ref)
    if not step or step.place ~= 'held' then
      call('ZREM', KEY.HELD .. agent.id, ref)
    elseif release(task, step, agent) then
      mark_released(task, step)
    else
      return
    end
    releases_left = releases_left - 1
  end
end

local function release_of_resident(task, step, agent)
  if not resident_has_room(task, step, agent) then return false end
  push_for_resident(task, step, agent, take_out(task, step))
  return true
end
