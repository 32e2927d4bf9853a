-- Uses: tasks
-- The one record of what running attempts have reserved. A limit is named by its kind and its owner:
--   usd|TENANT, task|ID   a budget, in millionths of a dollar
--   running|TENANT        a tenant's max_running, where only the number of holders counts
--   slots|QUOTA           a quota's max_concurrency, likewise
--   tokens|QUOTA          a quota's tokens
-- `step.holds[limit]` has the `amount` that the attempt has yet to use, the part `drawn` from each caller's reservation,
-- and whether its cost is `unknown`. Each limit has two totals: over `all` its holders, and over the `active` ones,
-- which are those that are not waiting for a nested call.

local changed_limits = {} -- those under which waiting steps may now fit

local reservations = lazy(function(reservations)
  local opened, unsaved = {}, {}

  local function sums_of(limit)
    if not opened[limit] then
      local text = call('HGET', KEY.RESERVED, limit)
      opened[limit] = text and decode(text) or {all = {amount = 0, holders = 0, unknown = 0}, active = {amount = 0, holders = 0, unknown = 0}}
    end
    return opened[limit]
  end

  function reservations.all(limit)
    return sums_of(limit).all
  end

  function reservations.active(limit)
    return sums_of(limit).active
  end

  -- The total of the holders that a step of this task may wait for. A nested call that waited for a caller would deadlock.
  function reservations.in_the_way(limit, task)
    return sums_of(limit)[task.state.caller and 'active' or 'all']
  end

  local function add(sums, hold, sign)
    sums.amount, sums.holders = sums.amount + sign * hold.amount, sums.holders + sign
    if hold.unknown then sums.unknown = sums.unknown + sign end
  end

  local function count(step, limit, sign)
    add(sums_of(limit).all, step.holds[limit], sign)
    if not step.open_calls then add(sums_of(limit).active, step.holds[limit], sign) end
    unsaved[limit], changed_limits[limit] = true, true
  end

  function reservations.resize(task, step, limit, by)
    count(step, limit, -1)
    step.holds[limit].amount = math.max(step.holds[limit].amount + by, 0)
    count(step, limit, 1)
    touch(task, step)
  end

  local function caller_of(task)
    local caller = task.state.caller and open_task(task.state.caller)
    return caller, caller and open_step(caller, task.state.caller_step)
  end

  -- Each attempt above the task that holds some of the limit, nearest first.
  local function each_lender(task, limit, visit)
    local caller, step = caller_of(task)
    while caller do
      if step and step.holds and step.holds[limit] then visit(caller, step, step.holds[limit]) end
      caller, step = caller_of(caller)
    end
  end

  function reservations.of_callers(limit, task)
    local sum = 0
    each_lender(task, limit, function(_, _, hold) sum = sum + hold.amount end)
    return sum
  end

  -- Reserves the amount, first out of what the task's callers hold. Nil stands for an unknown amount.
  function reservations.take(task, step, limit, amount)
    local hold, lacking = {amount = amount or 0, unknown = not amount or nil}, amount or 0
    each_lender(task, limit, function(caller, lender, held)
      local drawn = math.min(held.amount, lacking)
      if drawn == 0 then return end
      hold.drawn, lacking = hold.drawn or {}, lacking - drawn
      hold.drawn[lender.lease] = drawn
      reservations.resize(caller, lender, limit, -drawn)
    end)
    step.holds = step.holds or {}
    step.holds[limit] = hold
    count(step, limit, 1)
  end

  -- What it drew and did not use goes back to its callers.
  function reservations.release(task, step)
    for limit, hold in pairs(step.holds) do
      count(step, limit, -1)
      each_lender(task, limit, function(caller, lender)
        local returned = math.min(hold.amount, (hold.drawn or {})[lender.lease] or 0)
        hold.amount = hold.amount - returned
        if returned > 0 then reservations.resize(caller, lender, limit, returned) end
      end)
    end
    step.holds, step.open_calls = nil, nil
  end

  local function count_calls(task, step, by)
    for limit in pairs(step.holds) do count(step, limit, -1) end
    local open = (step.open_calls or 0) + by
    step.open_calls = open > 0 and open or nil
    for limit in pairs(step.holds) do count(step, limit, 1) end
    touch(task, step)
  end

  -- For a nested call that is made, rejoined or reopened. Its `holds_up` is the lease of the attempt that waits for it.
  function reservations.call_began(task)
    local caller, step = caller_of(task)
    local is_awaited = step and step.holds and task.state.caller_attempt == step.attempts and not FINAL[task.state.status]
    if is_awaited and task.state.holds_up ~= step.lease then
      task.state.holds_up, task.touched = step.lease, true
      count_calls(caller, step, 1)
    end
  end

  function reservations.call_ended(task)
    local caller, step = caller_of(task)
    if step and step.holds and step.lease == task.state.holds_up then count_calls(caller, step, -1) end
    task.state.holds_up = nil
  end

  table.insert(before_reply, 1, function()
    for limit in pairs(unsaved) do
      if opened[limit].all.holders > 0 then call('HSET', KEY.RESERVED, limit, encode(opened[limit])) else call('HDEL', KEY.RESERVED, limit) end
    end
  end)
end)

-- If this script has not released the steps that are parked at a changed limit, the sweeper will.
table.insert(before_reply, function()
  for limit in pairs(changed_limits) do call('ZADD', KEY.REACHED_LIMITS, 'XX', now, limit) end
end)
