-- What a task's document is made of, or as much as one call may read.
-- In:     task, only_final
-- Out:    state, head, last, steps, results, blobs, nested_handovers; and `unread`, the ids of the steps that are left for the caller;
--         or `later`, if the calls before this one have used up the run
-- Uses: turns, payloads

local MOST_BYTES, MOST_HANDOVERS = 1048576, 100

if not has_budget() then return {later = true} end
local task = open_live_task(args.task)
if not task then return {gone = true} end
if task.state.stopping and not jobs.has(task, 'reopen') then jobs.run(task) end -- so that it ends with no sweeper too
if args.only_final and not FINAL[task.state.status] then return end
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
if task.state.calls and not FINAL[task.state.status] then
  reply.nested_handovers = some(call('HRANDFIELD', KEY.NESTED_HANDOVERS .. task.id, MOST_HANDOVERS, 'WITHVALUES'))
end
attach_blobs(reply, task, results)
for _, text in pairs(reply.blobs or {}) do size = size + #text end
spend(2 + #outline.steps + (size + #reply.head) / 2000)
return reply
