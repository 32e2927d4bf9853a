-- What a task's document is made of, or as much as one call may read.
-- In:     task, only_final
-- Out:    state, head, last, steps, results, blobs; and `unread`, the ids of the steps that are left for the caller
-- Uses: turns, payloads

local MOST_BYTES = 1048576

local task = open_live_task(args.task)
if not task then return {gone = true} end
if task.state.stopping and not has_job(task, 'reopen') then run_jobs(task) end -- so that it ends with no sweeper too
if args.only_final and not FINAL[task.state.status] then return {state = task.state} end
local outline, steps, results, unread, size = decode(get(task, 'outline')), {}, {}, {}, 0
for index, id in ipairs(outline.steps) do
  if size > MOST_BYTES then
    unread[#unread + 1] = id
  else
    steps[index], results[id] = open_step(task, id), get(task, 'result:' .. id)
    size = size + #(results[id] or '') + #(steps[index].history or '')
  end
end
local reply = {state = task.state, head = get(task, 'head'), last = some(outline.last), steps = some(steps), results = results, unread = some(unread)}
attach_blobs(reply, task, results)
return reply
