-- Teaches the matcher a task's request, unless the task has been deleted since it was read.
-- In:     task, created_at, example, most
-- Out:    gone, or full
-- Uses: jobs, examples

local task = open_task(args.task)
if not task or task.state.created_at ~= args.created_at or jobs.has(task, 'erase') then return {gone = true} end
if call('HEXISTS', KEY.EXAMPLES, task.id) == 0 and call('HLEN', KEY.EXAMPLES) >= args.most then return {full = true} end
call('HSET', KEY.EXAMPLES, task.id, args.example)
call('HDEL', task.key, 'precedent') -- or a model would be shown the wrong plan as one that worked
note_examples_changed()
