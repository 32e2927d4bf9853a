-- Reads a task and some of its steps; only a deadline that has passed changes anything.
-- In:     task, steps, or all
-- Out:    progress, head, steps
-- Uses: turns

local task = open_live_task(args.task)
if not task then return {gone = true} end
local steps = args.all and all_steps(task) or {}
for _, id in ipairs(args.steps or {}) do steps[#steps + 1] = open_step(task, id) end
local reply = progress(task)
reply.head, reply.steps = get(task, 'head'), some(steps)
return reply
