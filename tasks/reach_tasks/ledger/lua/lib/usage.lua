-- Uses: steps
-- What an attempt reports that it has used.
-- While an attempt runs, `step.usage` is the amount that it has reported, or nil if it has reported nothing.

local function note_unpriced(task, step, model)
  local which = model and 'the model ' .. model .. ' has no price' or 'its usage names no model and no cost'
  warn(task, step, which .. ', so its tokens do not count against the budget')
  call('HSET', KEY.UNPRICED, step.agent, encode({model = model, at = now}))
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
      if not report.cost_micros and reserved_money(step) then note_unpriced(task, step, report.model) end
      touch(task, step)
      charge(task, step, amount, report.model)
    end
  end
end
