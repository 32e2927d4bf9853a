-- Uses: resident
-- Weighted fair queuing among the tenants that wait for one agent.
--
-- One tenant: it is the agent's `resident`, and its steps go straight to Celery's lists.
-- Several: the agent is `shared`. The resident's lists are renamed so that workers do not see them, and each other tenant
-- gets a queue of its own (a `line`; its steps are also in LINE_BAND of `queued` or `held`). Steps are then sent to the
-- workers a few at a time, through two lists: FRONT_TURN_BAND for retries and nested calls, and TURN_BAND for the rest.
--
-- The `rota` sorts tenants by virtual time. The lowest is served next, which adds 1 / weight to its time. A tenant leaves
-- the rota only when its turn comes with nothing to send, so it gains nothing by letting its queue run empty.

fair = lazy(function(fair)
  local JUST_BEFORE, MOST_SENT_AHEAD = 1e-6, 200

  local function line_of(agent, tenant)
    return KEY.LINE .. agent.id .. '|' .. tenant
  end

  function fair.join_rota(agent, tenant, has_calls)
    call('ZADD', KEY.ROTA .. agent.id, 'NX', (agent.virtual_time or 0) - JUST_BEFORE, tenant)
    if has_calls then call('ZADD', KEY.FRONT_ROTA .. agent.id, 'NX', next_seq(agent), tenant) end
    agent.freed = true
  end

  local function share(agent)
    set_agent(agent, 'shared', 1)
    call('ZADD', KEY.ROTA .. agent.id, 0, resident_of(agent))
    for band = 0, 3 do
      if call('EXISTS', celery_list(agent, band)) == 1 then
        call('RENAME', celery_list(agent, band), queue_list(agent, band))
        if band == 0 then fair.join_rota(agent, resident_of(agent), true) end
      end
    end
  end

  local function stop_sharing(agent)
    local set_aside = {}
    for band = 0, 3 do
      if call('EXISTS', queue_list(agent, band)) == 1 then
        if call('EXISTS', celery_list(agent, band)) == 1 then return end -- Celery has sent a retry there meanwhile
        set_aside[#set_aside + 1] = band
      end
    end
    for _, band in ipairs(set_aside) do call('RENAME', queue_list(agent, band), celery_list(agent, band)) end
    call('DEL', KEY.ROTA .. agent.id, KEY.FRONT_ROTA .. agent.id)
    set_agent(agent, 'shared', nil)
    set_agent(agent, 'virtual_time', nil)
  end

  local function line_up(task, step, agent, message)
    local score = place_in_line(LINE_BAND, step.waiting_since)
    if has_room_behind(task, step, agent, LINE_BAND, LINE_BAND) then
      put(task, 'message:' .. step.id, message)
      call('ZADD', KEY.QUEUED .. agent.id, score, ref_of(task, step))
      step.place = 'queued'
    else
      hold(task, step, agent, message, score)
    end
    step.line = line_of(agent, tenant_of(task))
    call('ZADD', step.line, held_score(task, step, agent), ref_of(task, step))
    fair.join_rota(agent, tenant_of(task), task.state.caller)
  end

  -- For a step of a shared agent, or of another tenant than its resident.
  function fair.add(task, step, agent, message, is_rescued)
    local tenant = tenant_of(task)
    if not agent.shared then
      if first_in_bands(KEY.QUEUED .. agent.id, 0, 3) or first_held(agent) then share(agent) else set_agent(agent, 'resident', tenant) end
    end
    if agent.shared and is_rescued and may_send(task, step, agent, FRONT_TURN_BAND) then
      push(task, step, agent, message, FRONT_TURN_BAND)
    elseif tenant ~= resident_of(agent) then
      line_up(task, step, agent, message)
    else
      add_for_resident(task, step, agent, message)
    end
  end

  -- It keeps its place in its line, and now waits only for a worker, as an autoscaler should see.
  local function release_in_line(task, step, agent)
    if not has_room_behind(task, step, agent, LINE_BAND, LINE_BAND) then return false end
    call('ZREM', KEY.HELD .. agent.id, ref_of(task, step))
    call('ZADD', KEY.QUEUED .. agent.id, place_in_line(LINE_BAND, step.waiting_since), ref_of(task, step))
    step.place = 'queued'
    return true
  end

  -- The resident's next step. On the way, stale messages are dropped, and Celery's own retries are passed to the workers.
  local function first_set_aside(agent)
    for band = 0, 3 do
      local list = queue_list(agent, band)
      while releases_left > 0 do
        local seq = oldest_seq(list)
        if seq == false then break end
        local ref = seq and call('ZRANGE', KEY.QUEUED .. agent.id, band * BAND_SPAN + seq, band * BAND_SPAN + seq, 'BYSCORE')[1]
        local task, step = open_ref(ref or '|')
        if step then return task, step, list end
        local message = call('RPOP', list)
        if not seq then call('LPUSH', celery_list(agent, band), message) end
        releases_left = releases_left - 0.25
      end
    end
  end

  -- The tenant's next step, and the list that has its message unless the ledger has.
  local function next_of(agent, tenant)
    if tenant == resident_of(agent) then return first_set_aside(agent) end
    while releases_left > 0 do
      local ref = call('ZRANGE', line_of(agent, tenant), 0, 0)[1]
      if not ref then return end
      local task, step = open_ref(ref)
      if step and step.line == line_of(agent, tenant) then return task, step end
      call('ZREM', line_of(agent, tenant), ref)
      releases_left = releases_left - 0.25
    end
  end

  -- Gives the virtual time that the turn takes.
  local function send(task, step, agent, list, tenant)
    local was_held = step.place == 'held'
    local message = list and call('RPOP', list):gsub('^{"seq":%d+,', '{', 1) or take_out(task, step)
    push(task, step, agent, message, band_of(task, step) == 0 and FRONT_TURN_BAND or TURN_BAND)
    if was_held then mark_released(task, step) end
    releases_left = releases_left - 1
    return 1 / (tenants.limits(tenant).weight or 1)
  end

  local function advance(agent, virtual_time)
    set_agent(agent, 'virtual_time', math.max(agent.virtual_time or 0, virtual_time))
  end

  -- Enough are sent ahead to keep the workers busy, and so few that a newcomer waits for about half a round of slots.
  local function take_turns(agent)
    local rota = KEY.ROTA .. agent.id
    local wanted = math.min(math.max(math.ceil(call('HLEN', KEY.RUNNING .. agent.id) / 2), 1), MOST_SENT_AHEAD)
      - call('LLEN', queue_list(agent, TURN_BAND)) - call('LLEN', queue_list(agent, FRONT_TURN_BAND))
    while releases_left > 0 do
      local tenant, turn_at = unpack(call('ZRANGE', rota, 0, 0, 'WITHSCORES'))
      if not tenant then return end
      local task, step, list = next_of(agent, tenant)
      if step then
        if wanted <= 0 or not may_send(task, step, agent, TURN_BAND) then return end
        local length = send(task, step, agent, list, tenant)
        call('ZADD', rota, turn_at + length, tenant)
        advance(agent, tonumber(turn_at))
        -- Newcomers go first. Time passes as they are served, or a stream of them would starve the rest.
        if not list and call('EXISTS', line_of(agent, tenant)) == 0 then advance(agent, agent.virtual_time + length / call('ZCARD', rota)) end
        wanted = wanted - 1
      elseif releases_left <= 0 or (tenant == resident_of(agent) and first_held(agent)) then
        return
      else
        call('ZREM', rota, tenant)
        advance(agent, tonumber(turn_at))
        releases_left = releases_left - 0.25
      end
    end
  end

  -- An attempt that waits for a nested call lends its slot to nested calls. They skip the rota, since every slot may be waiting for them.
  local function fill_lent_slots(agent)
    local front_rota = KEY.FRONT_ROTA .. agent.id
    local wanted = call('SCARD', KEY.CALLING .. agent.id)
    if wanted > 0 then wanted = math.ceil(wanted / 2) - call('LLEN', queue_list(agent, FRONT_TURN_BAND)) end
    while wanted > 0 and releases_left > 0 do
      local tenant = call('ZRANGE', front_rota, 0, 0)[1]
      if not tenant then return end
      local task, step, list = next_of(agent, tenant)
      -- A line has its nested calls first. In the resident's list they may be behind a retry, which is sent to clear the way.
      if step and (task.state.caller or list == queue_list(agent, 0)) then
        if task.state.caller and not may_send(task, step, agent, FRONT_TURN_BAND) then return end
        call('ZADD', KEY.ROTA .. agent.id, 'XX', 'INCR', send(task, step, agent, list, tenant), tenant)
        call('ZADD', front_rota, next_seq(agent), tenant)
        wanted = wanted - 1
      elseif releases_left > 0 then
        call('ZREM', front_rota, tenant)
        releases_left = releases_left - 0.25
      end
    end
  end

  -- Sends the workers what a shared agent now has room for.
  function fair.release(agent)
    take_turns(agent)
    fill_lent_slots(agent)
    release_held(agent, LINE_BAND, LINE_BAND, release_in_line)
    local first, second = unpack(call('ZRANGE', KEY.ROTA .. agent.id, 0, 1))
    if not second and (not first or first == resident_of(agent)) then stop_sharing(agent) end
  end
end)

local function add_to_backlog(task, step, agent, message)
  local is_rescued = step.rescued
  step.rescued = nil
  if agent.shared or tenant_of(task) ~= resident_of(agent) then
    fair.add(task, step, agent, message, is_rescued)
  else
    add_for_resident(task, step, agent, message)
  end
end
