-- Adds an agent's warning to its step, while its attempt is the current one. The same words are kept once.
-- In:     task, step, lease, text
-- Uses: steps

local MOST_WARNINGS = 20

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or step.lease ~= args.lease then return end
local has_room = #(step.warnings or {}) < MOST_WARNINGS
for _, each in ipairs(step.warnings or {}) do has_room = has_room or each == args.text end
warn(task, step, has_room and args.text or 'later warnings were dropped: a step keeps at most ' .. MOST_WARNINGS)
