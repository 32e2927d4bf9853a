-- Uses: steps
-- Usage and money. An amount is {input_tokens, output_tokens, cost_micros}, all whole numbers.
-- While an attempt runs, `step.usage` is the amount that it has reported, or nil if it has reported nothing. It also has
-- `unpriced`, the name of a model whose tokens had no price ('' if the report named none).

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
  spend(1)
end

-- A run under `reach serve` can outlive its attempt and answer the next, so the step remembers the sender, not the attempt.
local function is_repeat(step, report)
  if not report.number then return false end
  local last = step.last_report
  if last and last.sender == report.sender and report.number <= last.number then return true end
  step.last_report = {sender = report.sender, number = report.number}
end

-- `usage` has warnings, and reports: {input_tokens, output_tokens, cost_micros (not yet whole), model, sender, number}.
local function add_reports(task, step, usage)
  for _, warning in ipairs(usage.warnings) do warn(task, step, warning) end
  for _, report in ipairs(usage.reports) do
    if not is_repeat(step, report) then
      local exact = (report.cost_micros or 0) + (step.usage and step.usage.remainder or 0)
      local amount = {input_tokens = report.input_tokens, output_tokens = report.output_tokens, cost_micros = math.max(math.floor(exact + 0.5), 0)}
      step.usage = plus(step.usage, amount)
      step.usage.remainder = exact - amount.cost_micros
      if not report.cost_micros then step.usage.unpriced = report.model or '' end
      touch(task, step)
      charge(task, step, amount, report.model)
    end
  end
end
