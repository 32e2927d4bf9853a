-- Uses: tenants, quotas, reservations
-- Usage and money, and how an attempt is settled. An amount is {input_tokens, output_tokens, cost_micros}, all whole numbers.

local function is_money(limit)
  return limit:find('^usd|') or limit:find('^task|')
end

-- What the attempt has left of its reservation; nil unless it is under a budget.
local function reserved_money(step)
  local least
  for limit, hold in pairs(step.holds or {}) do
    if is_money(limit) then least = math.min(hold.amount, least or hold.amount) end
  end
  return least
end

local function plus(total, amount)
  total = total or {}
  for _, name in ipairs({'input_tokens', 'output_tokens', 'cost_micros'}) do total[name] = (total[name] or 0) + (amount[name] or 0) end
  return total
end

local function add_to_row(key, field, amount)
  local input, output, cost = (call('HGET', key, field) or ''):match('(%d+) (%d+) (%d+)')
  local sum = plus({input_tokens = tonumber(input), output_tokens = tonumber(output), cost_micros = tonumber(cost)}, amount)
  return call('HSET', key, field, string.format('%.0f %.0f %.0f', sum.input_tokens, sum.output_tokens, sum.cost_micros)) == 1
end

local function tokens_in(amount)
  return (amount.input_tokens or 0) + (amount.output_tokens or 0)
end

-- What an attempt has used is spent, and so no longer reserved.
local function use_reservations(task, step, amount)
  local quota = quotas.of(open_agent(step.agent))
  if quota then quotas.use(quota, 'tokens', tokens_in(amount), now) end
  if amount.cost_micros > 0 then tenants.add_cost(tenant_of(task), amount.cost_micros) end
  for limit in pairs(step.holds or {}) do
    reservations.resize(task, step, limit, -(is_money(limit) and amount.cost_micros or tokens_in(amount)))
  end
end

-- Every charge passes through here: to the task, to each task above it, and to the totals that outlast them.
local function charge(task, step, amount, model)
  local link, tenant = task, tenant_of(task)
  while link do
    link.state.usage, link.touched = plus(link.state.usage, amount), true
    link = link.state.caller and open_task(link.state.caller)
  end
  local row = encode({tenant, step.agent, step.capability, model or cjson.null})
  for _, period in ipairs(USAGE_PERIODS) do
    local length_ms, kept = unpack(period)
    local key = string.format('%s%.0f:%.0f', KEY.USAGE, length_ms, math.floor(now / length_ms))
    if add_to_row(key, row, amount) then call('PEXPIRE', key, (kept + 1) * length_ms, 'NX') end
  end
  add_to_row(KEY.AGENTS_USAGE, step.agent, amount)
  add_to_row(KEY.TENANTS_USAGE, tenant, amount)
  use_reservations(task, step, amount)
  spend(1)
end

-- The dearest `cost` and `tokens` in the `latest` run of a capability's attempts for a tenant, and in the run `before`.
local function recent_usage(task, step)
  local text = call('HGET', KEY.DEAREST .. tenant_of(task), step.capability)
  return text and decode(text) or nil
end

local function remember_usage(task, step, is_whole)
  local ATTEMPTS_IN_A_RUN, KEPT_MS = 25, 30 * 86400000
  local recent, used, key = recent_usage(task, step), step.usage or {}, KEY.DEAREST .. tenant_of(task)
  if not (recent or is_whole) then return end
  if not recent or recent.count >= ATTEMPTS_IN_A_RUN then
    recent = {count = 0, latest = {cost = 0, tokens = 0}, before = recent and recent.latest}
  end
  recent.latest = {cost = math.max(recent.latest.cost, used.cost_micros or 0), tokens = math.max(recent.latest.tokens, tokens_in(used))}
  recent.count = recent.count + 1
  call('HSET', key, step.capability, encode(recent))
  if recent.count == 1 then call('PEXPIRE', key, KEPT_MS) end
end

-- As an attempt leaves its place, in whatever way. `task.answer` is its lease and outcome, if its end is known.
-- Otherwise it was lost, timed out, dropped or cancelled, and if it has reported nothing it may have used all that it reserved.
local function settle_attempt(task, step)
  local outcome = task.answer and task.answer.lease == step.lease and task.answer.outcome
  if step.usage or outcome == 'success' then remember_usage(task, step, outcome) end
  if not step.holds then return end
  local quota = quotas.of(open_agent(step.agent))
  if not outcome and not step.usage and step.started_at <= now then
    local tokens, cost = quota and step.holds['tokens|' .. quota.name], reserved_money(step)
    if tokens then
      quotas.use(quota, 'tokens', tokens.amount, now)
      reservations.resize(task, step, 'tokens|' .. quota.name, -tokens.amount)
    end
    if (cost or 0) > 0 then charge(task, step, {cost_micros = cost}) end
  end
  reservations.release(task, step)
  if quota then quotas.wake_first(quota) end
end
