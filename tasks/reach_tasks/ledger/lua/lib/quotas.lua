-- Uses: agents
-- A quota's sliding windows of requests and tokens, and the order in which the agents that share it are served.
-- A window is a list of {when it expires, amount}, oldest first. Entries that expire at nearly the same time are merged.

local quotas = lazy(function(quotas)
  local SLOTS_IN_A_WINDOW = 100
  local TURN_KEPT_MS = 600 -- the sweeper asks again for a waiting agent several times in this
  local SENT_KEPT_MS = 300 -- a step that is not claimed by then waits for a worker, and no room is kept for it
  local opened = {}

  -- Its `limits` has max_concurrency, and for requests and tokens {most, window_ms}. Nil if the agent names none.
  function quotas.of(agent)
    local name = agent.quota
    if name and not opened[name] then
      local limits, state = unpack(call('HMGET', KEY.QUOTA .. name, 'limits', 'state'))
      state = state and decode(state) or {requests = {}, tokens = {}, waiting = {}, sent = {}}
      opened[name] = {name = name, limits = decode(limits or '{}'), state = state}
    end
    return name and opened[name]
  end

  -- What the window will still hold at that time.
  function quotas.used(quota, kind, at)
    local sum = 0
    for _, entry in ipairs(quota.state[kind]) do
      if entry[1] > at then sum = sum + entry[2] end
    end
    return sum
  end

  -- When the window first has room for so much.
  function quotas.free_at(quota, kind, amount)
    local at, excess = now, quotas.used(quota, kind, 0) + amount - quota.limits[kind].most
    for _, entry in ipairs(quota.state[kind]) do
      if excess <= 0 then break end
      at, excess = math.max(entry[1], now), excess - entry[2]
    end
    return at
  end

  function quotas.use(quota, kind, amount, at)
    if not quota.limits[kind] or amount <= 0 then return end
    local window, length_ms = quota.state[kind], quota.limits[kind].window_ms
    while window[1] and window[1][1] <= now do table.remove(window, 1) end
    local slot_ms, last = length_ms / SLOTS_IN_A_WINDOW, window[#window]
    local leaves_at = math.ceil((at + length_ms) / slot_ms) * slot_ms
    if last and last[1] >= leaves_at then last[2] = last[2] + amount else window[#window + 1] = {leaves_at, amount} end
    quota.changed = true
  end

  -- Steps that were just sent to workers and are not yet claimed: the other agents' {steps, tokens}, and this agent's count.
  function quotas.sent(quota, agent)
    local others, own = {steps = 0, tokens = 0}, 0
    for id, sent in pairs(quota.state.sent) do
      if sent.at < now - SENT_KEPT_MS then
        quota.state.sent[id] = nil
      elseif id == agent.id then
        own = sent.steps
      else
        others = {steps = others.steps + sent.steps, tokens = others.tokens + sent.tokens}
      end
    end
    return others, own
  end

  -- `by` is 1 for a step that is sent, and -1 for one that is claimed.
  function quotas.count_sent(quota, agent, by, tokens)
    local sent = quota.state.sent[agent.id] or {steps = 0, tokens = 0}
    sent.steps, sent.tokens, sent.at = sent.steps + by, math.max(sent.tokens + by * tokens, 0), by > 0 and now or sent.at
    quota.state.sent[agent.id], quota.changed = sent.steps > 0 and sent or nil, true
  end

  function quotas.wake_first(quota)
    local first = quota.state.waiting[1]
    if first then open_agent(first.agent).freed = true end
  end

  function quotas.stop_waiting(quota, agent)
    for index, each in ipairs(quota.state.waiting) do
      if each.agent == agent.id then
        table.remove(quota.state.waiting, index)
        quota.changed = true
        return quotas.wake_first(quota)
      end
    end
  end

  -- Agents that the quota has refused are served in turn, so that none starves another. True if this one may send a step.
  function quotas.take_turn(quota, agent, has_room, tokens, out_of_turn)
    local waiting = quota.state.waiting
    while waiting[1] and waiting[1].agent ~= agent.id and waiting[1].asked_at < now - TURN_KEPT_MS do table.remove(waiting, 1) end
    if has_room and (out_of_turn or not waiting[1] or waiting[1].agent == agent.id) then
      quotas.stop_waiting(quota, agent)
      quotas.count_sent(quota, agent, 1, tokens)
      return true
    end
    local place = #waiting + 1
    for index, each in ipairs(waiting) do place = each.agent == agent.id and index or place end
    waiting[place], quota.changed = {agent = agent.id, asked_at = now}, true
    return false
  end

  table.insert(before_reply, 1, function()
    for name, quota in pairs(opened) do
      if quota.changed and next(quota.limits) then call('HSET', KEY.QUOTA .. name, 'state', encode(quota.state)) end
    end
  end)
end)
