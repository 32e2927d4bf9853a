-- The open questions of a task and of the calls below it: one of them, or as many as a document shows.
-- In:     task, question_id
-- Out:    state; questions, each {question_id, task, step, since, text}
-- Uses: turns

local MOST, MOST_BYTES = 100, 2097152

local task = open_live_task(args.task)
if not task then return {gone = true} end
local key, listed = KEY.QUESTIONS .. task.id, nil
if args.question_id then
  listed = {args.question_id, call('HGET', key, args.question_id) or nil}
else
  listed = call('HRANDFIELD', key, MOST, 'WITHVALUES')
end
local questions, size = {}, 0
for index = 1, #listed - 1, 2 do
  local asker, step = open_ref(listed[index + 1])
  local text = size < MOST_BYTES and step and step.wait and get(asker, 'question:' .. step.id)
  if text then
    questions[#questions + 1] = {question_id = listed[index], task = asker.id, step = step.id, since = step.wait.since, text = text}
    size = size + #text
  end
end
return {state = task.state, questions = some(questions)}
