-- Charges what an attempt reports before its end, while it is the current one. Numbered reports are safe to repeat.
-- In:     task, step, lease, usage {reports, warnings}
-- Out:    `recorded`, unless the attempt is stale
-- Uses: usage

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or step.lease ~= args.lease then return end
add_reports(task, step, args.usage)
return {recorded = true}
