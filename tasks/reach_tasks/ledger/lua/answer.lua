-- Answers a step's question. The first answer that comes in time wins.
-- In:     task, step, question_id, by; one blob, the answer
-- Out:    progress and head, and `recorded` if this answer counts
-- Events: woken
-- Uses: turns

local task = open_live_task(args.task)
if not task then return {gone = true} end
local step = open_live_step(task, args.step)
local is_open = step and step.wait and step.wait.question_id == args.question_id
local counts = is_open and not waits.is_over(step)
if is_open then waits.wake(task, step, counts and blob(1) or nil, counts and args.by or nil) end
local reply = progress(task)
reply.head, reply.recorded = get(task, 'head'), counts or nil
return reply
