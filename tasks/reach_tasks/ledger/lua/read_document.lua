-- All that a task's document is made of.
-- In:     task, only_final
-- Out:    state, head, last, steps, results
-- Uses: turns

local task = open_live_task(args.task)
if not task then return {gone = true} end
if args.only_final and not FINAL[task.state.status] then return {state = task.state} end
local outline, steps, results = decode(get(task, 'outline')), {}, {}
for index, id in ipairs(outline.steps) do
  steps[index], results[id] = open_step(task, id), get(task, 'result:' .. id)
end
return {state = task.state, head = get(task, 'head'), last = some(outline.last), steps = some(steps), results = results}
