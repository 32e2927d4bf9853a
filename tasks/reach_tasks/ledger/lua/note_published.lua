-- Notes that a step has published an event, so that no later attempt does. Its deliveries may expire before the step ends.
-- In:     task, step, field, name, subscribers
-- Events: published
-- Uses: steps

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or get(task, args.field) then return end
put(task, args.field, '')
step.published = (step.published or 0) + 1
touch(task, step)
emit(task, step, {type = 'published', name = args.name, subscribers = args.subscribers})
