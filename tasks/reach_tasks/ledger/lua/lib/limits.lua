-- Uses: charges
-- Whether a step fits its tenant's limits, its budgets and its agent's quota, and what its attempt reserves of them.

local limits = lazy(function(limits)
  local TRAVEL_MS = 50 -- a request reaches its provider a little after it starts

  -- What an attempt is expected to use, in `cost` or `tokens`, and whether that was learnt. Nil if it is unknown.
  local function expected(task, step, kind)
    local agent = open_agent(step.agent)
    agent.declared = agent.declared or decode(call('HGET', agent.key, 'declared') or '{}')
    local declared = (agent.declared[step.capability] or {})[kind]
    if declared then return declared end
    local recent = charges.recent_usage(task, step)
    return recent and math.max(recent.latest[kind], recent.before and recent.before[kind] or 0), true
  end

  -- The budgets that a task is under: its tenant's, its own, and its callers'.
  function limits.budgets(task)
    local tenant, found, link = tenant_of(task), {}, task
    local set = tenants.limits(tenant)
    if set.budget then
      found[1] = {limit = 'usd|' .. tenant, most = set.budget, spent = tenants.spent(tenant, set.per), tenant = tenant, per = set.per}
    end
    while link do
      local state = link.state
      if state.budget then found[#found + 1] = {limit = 'task|' .. link.id, most = state.budget, spent = (state.usage or {}).cost_micros or 0, task = link.id} end
      link = state.caller and open_task(state.caller)
    end
    return found
  end

  function limits.spent_budget(task)
    for _, budget in ipairs(limits.budgets(task)) do
      if budget.spent >= budget.most then return budget end
    end
  end

  -- How many attempts like this step's fit now; nil if none does and waiting would not help. Sets `budget.needs` to its reservation.
  local function room_in_budget(task, step, budget)
    local lent, needs, is_learnt = reservations.of_callers(budget.limit, task), expected(task, step, 'cost')
    local reserved, in_the_way = reservations.all(budget.limit).amount - lent, reservations.in_the_way(budget.limit, task)
    local paid = charges.already_paid(step)
    if needs and is_learnt and budget.spent + reserved <= paid and budget.most > 0 then needs = math.min(needs, budget.most) end
    local left = budget.most - budget.spent - reserved
    budget.needs = needs
    if left >= (needs or 1) then
      if not needs then return in_the_way.unknown > 0 and 0 or 1 end
      return needs == 0 and math.huge or math.floor(left / needs)
    end
    if in_the_way.amount > 0 then return 0 end
    -- A step that resumes has paid for part of its work. Rather than fail, it takes what is left, if that covers the rest.
    if not needs or paid > needs or needs - paid > left then return nil end
    budget.needs = left
    return 1
  end

  -- For each budget, and for max_running: how many steps like this one may start now. Or nil, and a budget that it exceeds.
  function limits.room(task, step)
    local tenant, found = tenant_of(task), {}
    for _, budget in ipairs(limits.budgets(task)) do
      local free = room_in_budget(task, step, budget)
      if not free then return nil, budget end
      found[#found + 1] = {limit = budget.limit, free = free, needs = budget.needs}
    end
    local most = tenants.limits(tenant).max_running
    if most then
      found[#found + 1] = {limit = 'running|' .. tenant, free = most - reservations.active('running|' .. tenant).holders, needs = 0}
    end
    return found
  end

  -- The tokens that an attempt reserves; nil if that is unknown.
  function limits.tokens_needed(task, step, quota)
    if not quota.limits.tokens then return 0 end
    local needs = expected(task, step, 'tokens')
    return needs and math.min(needs, quota.limits.tokens.most)
  end

  -- How many steps like this one the quota has room for, now or within the time that a call may be booked ahead.
  -- `promised` has the steps and tokens to leave room for.
  function limits.quota_room(task, step, agent, promised)
    local quota = quotas.of(agent)
    local set, free, horizon = quota.limits, room(pacer_of(agent)), now + RATE_HORIZON_MS
    if set.max_concurrency then free = math.min(free, set.max_concurrency - reservations.in_the_way('slots|' .. quota.name, task).holders) end
    if set.requests then free = math.min(free, set.requests.most - quotas.used(quota, 'requests', horizon)) end
    promised = promised or {steps = 0, tokens = 0}
    free = free - promised.steps
    if not set.tokens then return free end
    local needs, in_the_way = limits.tokens_needed(task, step, quota), reservations.in_the_way('tokens|' .. quota.name, task)
    local left = set.tokens.most - quotas.used(quota, 'tokens', horizon) - in_the_way.amount - promised.tokens
    if not needs then return math.min(free, left, 1 - in_the_way.unknown) end
    return needs == 0 and left > 0 and free or math.min(free, math.floor(left / math.max(needs, 1)))
  end

  -- Counts a request against the quota, at the first time from `at` on when it has room, and gives that time.
  function limits.book_request(quota, at)
    if quota.limits.requests then at = math.max(at, quotas.free_at(quota, 'requests', 1)) end
    quotas.use(quota, 'requests', 1, at + TRAVEL_MS)
    return at
  end

  -- Takes an attempt's reservations, given what `limits.room` found. Gives the time, from `at` on, when its quota lets it begin.
  function limits.reserve(task, step, agent, found, at)
    for _, each in ipairs(found) do reservations.take(task, step, each.limit, each.needs) end
    local quota = quotas.of(agent)
    if not quota then return at end
    reservations.take(task, step, 'slots|' .. quota.name, 0)
    local limit, needs = 'tokens|' .. quota.name, limits.tokens_needed(task, step, quota)
    quotas.count_sent(quota, agent, -1, needs or 0)
    if quota.limits.tokens then
      at = math.max(at, quotas.free_at(quota, 'tokens', reservations.in_the_way(limit, task).amount + (needs or 1)))
      reservations.take(task, step, limit, needs)
    end
    return limits.book_request(quota, math.max(at, (next_call(pacer_of(agent)))))
  end
end)

-- False if the task is under no budget and no max_running.
local function may_be_limited(task)
  local set = tenants.limits(tenant_of(task))
  return set.budget or set.max_running or task.state.budget or task.state.caller
end
