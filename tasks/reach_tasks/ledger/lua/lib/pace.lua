-- Uses: agents
-- A throttled agent's calls a second: each 429 cuts the pace, and successes and time raise it again.

local throttling = lazy(function(throttling)
  local FIRST_PACE, SLOWEST_PACE = 20, 0.002
  local CUT, DEEPEST_CUT = 0.8, 0.4
  local RECOVERY_MS, EXCUSE_MS = 10000, 5000

  local function accepted_last_second(agent)
    local count = 0
    for _, entry in ipairs(call('LRANGE', KEY.RECENT .. agent.id, 0, 199)) do
      local at = tonumber(entry:match('%d+$'))
      if at < now - 1000 then return count end
      count = count + 1
      if count == 200 then return count * 1000 / math.max(now - at, 1) end
    end
    return count
  end

  -- Some steps get a 429 whatever the pace, such as one that is too large for a quota of tokens. It shows when a step
  -- keeps getting 429s while others succeed, more than any step that got through. Then 429s stop cutting the pace for a while.
  local function excuse(agent)
    set_agent(agent, 'excused_at', now)
    if agent.pace then set_agent(agent, 'pace', math.max(agent.pace, math.min(agent.pace * 2, FIRST_PACE))) end
  end

  -- About the most 429s that a step has lately had before it succeeded.
  local function usual_throttles(agent)
    return (agent.recovered_at or 0) < now - RECOVERY_MS and 0 or agent.recovered_after or 0
  end

  function throttling.slow_down(agent, step)
    if agent.id == KEY.CONTROL_QUEUE then return end
    local pace, accepted = pace_of(agent), accepted_last_second(agent)
    step.throttles = (step.throttles or 0) + 1
    -- A step that is throttled more often than those that get through in the end says nothing of the agent.
    local usual = usual_throttles(agent)
    if step.throttles > usual + 1 then
      if step.throttles > usual + 2 and accepted > 0 then excuse(agent) end
      return
    end
    local began_before_last_cut = step.paced_at ~= agent.paced_at
    if began_before_last_cut or (agent.excused_at or 0) > now - EXCUSE_MS then return end
    if pace then
      pace = math.max(math.min(pace * CUT, accepted), pace * DEEPEST_CUT, SLOWEST_PACE)
    else
      pace = math.max(accepted, FIRST_PACE)
    end
    set_agent(agent, 'pace', pace)
    set_agent(agent, 'paced_at', now)
    set_agent(agent, 'pace_streak', nil)
  end

  function throttling.speed_up(agent, step)
    if step.throttles then
      set_agent(agent, 'recovered_after', math.max(step.throttles, usual_throttles(agent) - 0.1))
      set_agent(agent, 'recovered_at', now)
      set_agent(agent, 'excused_at', nil)
    end
    if not agent.pace then return end
    local streak = pace_of(agent) and (agent.pace_streak or 0) + 1
    set_agent(agent, 'pace', streak and agent.pace * math.min(1 + streak / 200, 1.5))
    set_agent(agent, 'pace_streak', streak)
  end
end)
