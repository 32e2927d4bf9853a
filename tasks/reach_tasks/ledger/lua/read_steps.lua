-- Reads a task and some of its steps; only a stop or a deadline that is already in force changes anything.
-- In:     task, steps
-- Out:    progress, head, steps
-- Uses: turns

local task = open_live_task(args.task)
if not task then return {gone = true} end
local steps = {}
for _, id in ipairs(args.steps) do steps[#steps + 1] = open_live_step(task, id) end
local reply = progress(task)
reply.head, reply.steps = get(task, 'head'), some(steps)
return reply
