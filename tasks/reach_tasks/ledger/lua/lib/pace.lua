-- Uses: agents
-- A throttled agent's calls a second: each 429 cuts the pace, and successes and time raise it again.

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
-- gets its third 429 while others succeed, and no throttled step gets through. Then 429s stop cutting the pace for a while.
local function excuse(agent)
  set_agent(agent, 'excused_at', now)
  if agent.pace then set_agent(agent, 'pace', math.max(agent.pace, math.min(agent.pace * 2, FIRST_PACE))) end
end

local function slow_down(agent, step)
  if agent.id == KEY.CONTROL_QUEUE then return end
  local pace, accepted = pace_of(agent), accepted_last_second(agent)
  step.throttles = (step.throttles or 0) + 1
  -- A step that is throttled again says nothing of the agent, unless such steps do get through in the end.
  if step.throttles > 1 and (agent.recovered_at or 0) < now - RECOVERY_MS then
    if step.throttles > 2 and accepted > 0 then excuse(agent) end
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

local function speed_up(agent, step)
  if step.throttles then
    set_agent(agent, 'recovered_at', now)
    set_agent(agent, 'excused_at', nil)
  end
  if not agent.pace then return end
  local streak = pace_of(agent) and (agent.pace_streak or 0) + 1
  set_agent(agent, 'pace', streak and agent.pace * math.min(1 + streak / 200, 1.5))
  set_agent(agent, 'pace_streak', streak)
end
