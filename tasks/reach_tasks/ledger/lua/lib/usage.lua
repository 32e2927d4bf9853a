-- Uses: steps
-- What an attempt reports that it has used.
-- `usage` has warnings, and reports: {input_tokens, output_tokens, cost_micros (not yet whole), model, sender, number}.

local reports = lazy(function(reports)
  local function note_unpriced(task, step, model)
    local which = model and 'the model ' .. model .. ' has no price' or 'its usage names no model and no cost'
    warn(task, step, which .. ', so its tokens do not count against the budget')
    call('HSET', KEY.UNPRICED, step.agent, encode({model = model, at = now}))
  end

  -- A run under `reach serve` can outlive its attempt and answer the next, so a sender's numbers are kept for the step.
  local function is_repeat(task, step_id, lease, report)
    if not report.number then return false end
    local field = 'reported:' .. step_id .. '|' .. (report.sender or lease)
    if report.number <= tonumber(get(task, field) or 0) then return true end
    put(task, field, report.number)
  end

  -- Charges the new reports. `total.remainder` carries fractions of a millionth from one to the next, and `total.charged`
  -- is a reservation that has been charged in advance: only cost beyond it is added.
  local function charge_reports(task, step, lease, given, total)
    for _, report in ipairs(given) do
      if not is_repeat(task, step.id, lease, report) then
        local exact = (report.cost_micros or 0) + (total.remainder or 0)
        local cost = math.max(math.floor(exact + 0.5), 0)
        local covered = math.min(cost, total.charged or 0)
        local amount = {input_tokens = report.input_tokens, output_tokens = report.output_tokens, cost_micros = cost - covered}
        charges.plus(total, amount)
        total.remainder, total.charged = exact - cost, total.charged and total.charged - covered
        if not report.cost_micros and charges.reserved_money(step) then note_unpriced(task, step, report.model) end
        charges.add(task, step, amount, report.model)
      end
    end
  end

  -- For the step's current attempt. `step.usage` is its total, or nil while it has reported nothing.
  function reports.add(task, step, usage)
    for _, warning in ipairs(usage.warnings) do warn(task, step, warning) end
    local total = step.usage or {}
    charge_reports(task, step, step.lease, usage.reports, total)
    step.usage = some(total)
    touch(task, step)
  end

  -- For an attempt that has ended. `ended` has its step, agent and capability. Without that, this is the usage in its
  -- reply, which counts only once, and only if the attempt was left unanswered.
  function reports.add_late(task, lease, usage, ended)
    local key = KEY.UNANSWERED .. lease
    local stored = call('GET', key)
    local record = stored and decode(stored) or ended
    if not record then return end
    charge_reports(task, {id = record.step, agent = record.agent, capability = record.capability}, lease, usage.reports, record)
    if not ended then call('DEL', key) elseif stored then call('SET', key, encode(record), 'KEEPTTL') end
  end
end)
