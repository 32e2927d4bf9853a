-- Adds an agent's progress report to the trace, while its attempt is the current one and has room for more.
-- In:     task, step, lease, data, blobs
-- Out:    `recorded`, unless this attempt's reports are no longer kept
-- Events: progress
-- Uses: steps, payloads

local MOST_REPORTS, MOST_BYTES = 1000, 1048576

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or step.lease ~= args.lease or step.reports_capped then return end
step.reports, step.report_bytes = (step.reports or 0) + 1, (step.report_bytes or 0) + unpacked_size(args.data)
touch(task, step)
if step.reports > MOST_REPORTS or step.report_bytes > MOST_BYTES then
  step.reports_capped = true
  return warn(task, step, 'later progress reports were dropped: an attempt keeps at most 1,000, in 1 MiB')
end
store_blobs(task)
emit(task, step, {type = 'progress', attempt = step.attempts, data = args.data})
return {recorded = true}
