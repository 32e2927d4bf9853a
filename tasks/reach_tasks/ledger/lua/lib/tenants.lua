-- Uses: tasks
-- What the fleet says of a tenant, what it has spent in this day and month, and how many of its steps wait and run.

local tenants = {}
do
  local DAY_MS = 86400000
  local KEPT_MS = {day = 2 * DAY_MS, month = 32 * DAY_MS}
  local limits, spent, counts = {}, {}, {}

  -- Its weight, max_running, budget (in millionths) and per, each of which may be missing.
  function tenants.limits(tenant)
    if not limits[tenant] then
      local own, default = unpack(call('HMGET', KEY.TENANTS, tenant, DEFAULT_TENANT))
      local text = own or tenant:sub(1, #RESERVED_PREFIX) ~= RESERVED_PREFIX and default
      limits[tenant] = text and decode(text) or {}
    end
    return limits[tenant]
  end

  -- Months since 1970. Years are counted from March here, so that a leap day comes last.
  local function month_of(day)
    local centuries = math.floor((4 * (day + 719468) + 3) / 146097)
    local in_century = 4 * math.floor((4 * (day + 719468) + 3) % 146097 / 4) + 3
    local year, in_year = 100 * centuries + math.floor(in_century / 1461), math.floor(in_century % 1461 / 4)
    return (year - 1970) * 12 + math.floor((5 * in_year + 2) / 153) + 2
  end

  local function period_key(per)
    local day = math.floor(now / DAY_MS)
    return KEY.SPENT .. per .. ':' .. (per == 'day' and day or month_of(day))
  end

  function tenants.spent(tenant, per)
    local name = per .. tenant
    spent[name] = spent[name] or tonumber(call('HGET', period_key(per), tenant)) or 0
    return spent[name]
  end

  -- Every tenant's is kept, so that a budget which is set in mid-month counts what came before.
  function tenants.add_cost(tenant, micros)
    for per, kept_ms in pairs(KEPT_MS) do
      spent[per .. tenant] = call('HINCRBY', period_key(per), tenant, micros)
      if spent[per .. tenant] == micros then call('PEXPIRE', period_key(per), kept_ms, 'NX') end
    end
  end

  -- `what` is `waiting` or `running`. A task that was stored with no tenant is left out, as it never was counted in.
  function tenants.count(task, what, by)
    local field = task.state.tenant and what .. '|' .. task.state.tenant
    if field then counts[field] = (counts[field] or 0) + by end
  end

  table.insert(before_reply, function()
    for field, by in pairs(counts) do
      if by ~= 0 and call('HINCRBY', KEY.TENANT_STEPS, field, by) <= 0 then call('HDEL', KEY.TENANT_STEPS, field) end
    end
  end)
end
