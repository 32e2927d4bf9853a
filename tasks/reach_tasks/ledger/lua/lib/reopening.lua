-- Uses: turns
-- Resetting the steps of a retried task. The job's list has pages of {id, history, waits_for, open}, in an order in
-- which nothing can start before the steps that wait for it have been reset.

local function reset_step(task, reset, most_bytes)
  local step = open_step(task, reset.id)
  if reset.open then step.succeeded = successes_of(step) end
  step.history, step.waits_for, step.open, step.most_bytes = reset.history, reset.waits_for, reset.open, step.most_bytes and most_bytes
  step.error, step.blocks, step.blocked_by, step.failed, step.agent, step.capability = nil, nil, nil, nil, nil, nil
  step.waiting_since, step.queued_at, step.not_before, step.front, step.halted = nil, nil, nil, nil, nil
  drop(task, 'result:' .. step.id) -- what a failed for_each had so far
  if (reset.open or 0) > 0 then
    if step.made then make_ready(task, step) else mark(task, step, 'RUNNING') end
    halt_if_too_large(task, step)
  elseif reset.waits_for > 0 then
    mark(task, step, 'PENDING')
  else
    make_ready(task, step)
  end
end

function JOBS.reopen(task, job)
  while has_budget() do
    local page = call('RPOP', KEY.RESETS .. job.list)
    if not page then return true end
    for _, reset in ipairs(without_nulls(decode(page))) do reset_step(task, reset, job.most_bytes) end
  end
end
