-- Uses: fair_queues
-- A step that does not fit a budget or its tenant's max_running is parked: it waits in a queue for that limit, where it
-- holds up no other tenant or task. (A step that waits for its agent or quota keeps its place in the agent's backlog.)
-- A step that has been let through but has not started is `admitted`, and counts against the room that is left.
-- Both sets are kept for each agent, so that an agent with no worker holds up no other.

local parking = lazy(function(parking)
  local LOOK_AGAIN_MS, LOOKS_A_SECOND = 1000, 200 -- in case a limit is raised, or a new day or month begins

  local function at_agent(limit, step)
    return step.agent .. '|' .. limit
  end

  -- The limit that the step must wait at; or nil, and the limits that it is admitted under.
  -- A step that can never fit is let through, and fails when it is claimed.
  local function obstacle(task, step)
    local counted = {}
    for _, each in ipairs(limits.room(task, step) or {}) do
      if each.free < math.huge then
        if each.free <= call('ZCOUNT', KEY.ADMITTED .. at_agent(each.limit, step), '-inf', held_band(task, step)) then return each.limit end
        counted[#counted + 1] = each.limit
      end
    end
    return nil, counted
  end

  local function place(task, step, agent, message, limit, counted)
    if limit then
      hold(task, step, agent, message, place_in_line(PARKED_BAND, step.waiting_since))
      step.line = KEY.PARKED .. at_agent(limit, step)
      call('ZADD', step.line, held_score(task, step, agent), ref_of(task, step))
      if call('SADD', KEY.PARKED_AGENTS .. limit, agent.id) == 1 then call('ZADD', KEY.REACHED_LIMITS, 'NX', now + LOOK_AGAIN_MS, limit) end
    else
      for _, each in ipairs(counted) do call('ZADD', KEY.ADMITTED .. at_agent(each, step), held_band(task, step), ref_of(task, step)) end
      step.admitted = some(counted)
      add_to_backlog(task, step, agent, message)
    end
  end

  function parking.add(task, step, agent, message)
    place(task, step, agent, message, obstacle(task, step))
  end

  local function let_through(limit, agent)
    local line = KEY.PARKED .. agent.id .. '|' .. limit
    while releases_left > 0 do
      local ref = call('ZRANGE', line, 0, 0)[1]
      if not ref then return call('SREM', KEY.PARKED_AGENTS .. limit, agent.id) end
      local task, step = open_ref(ref)
      if step and step.line == line then
        local waits_at, counted = obstacle(task, step)
        if waits_at == limit then return end
        place(task, step, agent, take_out(task, step), waits_at, counted)
        if step.place == 'queued' then mark_released(task, step) end
      else
        call('ZREM', line, ref)
      end
      releases_left = releases_left - 2
    end
  end

  function parking.release(limit)
    local agent_ids = call('SMEMBERS', KEY.PARKED_AGENTS .. limit)
    if #agent_ids == 0 then return end
    -- The agent that is served first tends to get the room, so the order rotates.
    for index = 1, #agent_ids do let_through(limit, open_agent(agent_ids[(index + clock[2]) % #agent_ids + 1])) end
    if call('EXISTS', KEY.PARKED_AGENTS .. limit) == 0 then return call('ZREM', KEY.REACHED_LIMITS, limit) end
    local rest_ms = LOOK_AGAIN_MS * math.max(call('ZCARD', KEY.REACHED_LIMITS) / LOOKS_A_SECOND, 1)
    call('ZADD', KEY.REACHED_LIMITS, releases_left > 0 and now + rest_ms or now, limit)
  end
end)
