-- Uses: tenants, quotas, reservations, journals
-- Charging usage, and settling an attempt's reservations as it ends.
-- An amount is {input_tokens, output_tokens, cost_micros}, all whole numbers.

local charges = lazy(function(charges)
  local function is_budget(limit)
    return limit:find('^usd|') or limit:find('^task|')
  end

  -- What the attempt has left of its reservation; nil unless it is under a budget.
  function charges.reserved_money(step)
    local least
    for limit, hold in pairs(step.holds or {}) do
      if is_budget(limit) then least = math.min(hold.amount, least or hold.amount) end
    end
    return least
  end

  function charges.plus(total, amount)
    total = total or {}
    for _, name in ipairs({'input_tokens', 'output_tokens', 'cost_micros'}) do total[name] = (total[name] or 0) + (amount[name] or 0) end
    return total
  end

  local function tokens_in(amount)
    return (amount.input_tokens or 0) + (amount.output_tokens or 0)
  end

  -- True if the field is new.
  local function add_to_total(key, field, amount)
    local input, output, cost = (call('HGET', key, field) or ''):match('(%d+) (%d+) (%d+)')
    local sum = charges.plus({input_tokens = tonumber(input), output_tokens = tonumber(output), cost_micros = tonumber(cost)}, amount)
    return call('HSET', key, field, string.format('%.0f %.0f %.0f', sum.input_tokens, sum.output_tokens, sum.cost_micros)) == 1
  end

  -- The cost of the step's checkpoints and nested calls, which its next attempt at this agent replays for nothing.
  function charges.already_paid(step)
    return step.paid and step.paid[journals.name(step, 'paid')] or 0
  end

  local function add_paid(task, step, micros)
    if micros == 0 or not (step and step.agent and step.capability) then return end
    step.paid = {[journals.name(step, 'paid')] = charges.already_paid(step) + micros}
    touch(task, step)
  end

  -- Every charge passes through here: to the task and its callers, to the totals that outlast them, and to the limits.
  -- `step` needs only its agent and capability.
  function charges.add(task, step, amount, model)
    local link, tenant = task, tenant_of(task)
    while link do
      link.state.usage, link.touched = charges.plus(link.state.usage, amount), true
      local caller = link.state.caller and open_task(link.state.caller)
      if caller then add_paid(caller, open_step(caller, link.state.caller_step), amount.cost_micros) end
      link = caller
    end
    local row = encode({tenant, step.agent, step.capability, model or cjson.null})
    for _, period in ipairs(USAGE_PERIODS) do
      local length_ms, kept = unpack(period)
      local key = string.format('%s%.0f:%.0f', KEY.USAGE, length_ms, math.floor(now / length_ms))
      if add_to_total(key, row, amount) then call('PEXPIRE', key, (kept + 1) * length_ms, 'NX') end
    end
    add_to_total(KEY.AGENTS_USAGE, step.agent, amount)
    add_to_total(KEY.TENANTS_USAGE, tenant, amount)
    if amount.cost_micros > 0 then tenants.add_cost(tenant, amount.cost_micros) end
    local quota = quotas.of(open_agent(step.agent))
    if quota then quotas.use(quota, 'tokens', tokens_in(amount), now) end
    for limit in pairs(step.holds or {}) do -- what has been spent is no longer reserved
      reservations.resize(task, step, limit, -(is_budget(limit) and amount.cost_micros or tokens_in(amount)))
    end
    spend(1)
  end

  -- The highest `cost` and `tokens` among a capability's `latest` attempts for a tenant, and in the batch `before` those.
  function charges.recent_usage(task, step)
    local text = call('HGET', KEY.DEAREST .. tenant_of(task), step.capability)
    return text and decode(text) or nil
  end

  -- An attempt that was cut off may have used more than it reported, so it cannot be the first one to learn from.
  local function remember_usage(task, step, is_answered)
    local ATTEMPTS_IN_A_BATCH, KEPT_MS = 25, 30 * 86400000
    local recent, used, key = charges.recent_usage(task, step), step.usage or {}, KEY.DEAREST .. tenant_of(task)
    if not (recent or is_answered) then return end
    if not recent or recent.count >= ATTEMPTS_IN_A_BATCH then
      recent = {count = 0, latest = {cost = 0, tokens = 0}, before = recent and recent.latest}
    end
    recent.latest = {cost = math.max(recent.latest.cost, used.cost_micros or 0), tokens = math.max(recent.latest.tokens, tokens_in(used))}
    recent.count = recent.count + 1
    call('HSET', key, step.capability, encode(recent))
    if recent.count == 1 then call('PEXPIRE', key, KEPT_MS) end
  end

  -- For an attempt that was lost, timed out, dropped or cancelled. If it has reported nothing, it is taken to have used all
  -- that it reserved. Its agent may still be at work, so a record is kept for late reports (usage.lua).
  local function charge_unanswered(task, step, quota)
    local tokens = not step.usage and quota and (step.holds or {})['tokens|' .. quota.name]
    if tokens then
      quotas.use(quota, 'tokens', tokens.amount, now)
      reservations.resize(task, step, 'tokens|' .. quota.name, -tokens.amount)
    end
    local cost = not step.usage and charges.reserved_money(step) or 0
    if cost > 0 then charges.add(task, step, {cost_micros = cost}) end
    local record = {task = task.id, step = step.id, agent = step.agent, capability = step.capability, secret = step.secret, charged = cost}
    call('SET', KEY.UNANSWERED .. step.lease, encode(record), 'PX', math.min(3600000, 1 + (task.state.keep_finished_ms or math.huge)))
  end

  -- As an attempt ends, in whatever way. It has an `outcome` if its agent has answered.
  function charges.settle(task, step, outcome)
    if step.usage or outcome == 'success' then remember_usage(task, step, outcome) end
    local checkpoints = step.usage and step.journals and step.journals[journals.name(step, 'checkpoints')]
    if checkpoints and checkpoints.attempt == step.attempts then add_paid(task, step, step.usage.cost_micros) end
    local quota = quotas.of(open_agent(step.agent))
    if not outcome and step.started_at <= now then charge_unanswered(task, step, quota) end
    if not step.holds then return end
    reservations.release(task, step)
    if quota then quotas.wake_first(quota) end
  end
end)
