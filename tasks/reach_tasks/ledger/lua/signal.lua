-- Gives a signal to the step that has waited longest for it, or keeps it for a later wait.
-- In:     task, name, by, key (an idempotency key), digest (of name and data); one blob, its data
-- Out:    progress and head; refused: `finished`, `conflict` or `full`
-- Events: signalled, woken
-- Uses: turns

local task = open_live_task(args.task)
if not task then return {gone = true} end
local data, state = blob(1), task.state

-- A wait that has run out is over, even if no sweeper has seen to it yet.
local function give_to_a_waiter()
  local key = waiters.key(task.id, args.name)
  while true do
    local ref = call('ZRANGE', key, 0, 0)[1]
    if not ref then return false end
    local task_id, step_id = split_ref(ref)
    local waiter = open_live_task(task_id)
    local step = waiter and open_live_step(waiter, step_id)
    call('ZREM', key, ref)
    if step and step.wait and not waits.is_over(step) then
      (waiter == task and waits.wake or waits.wake_elsewhere)(waiter, step, data, args.by)
      return true
    end
  end
end

local function refusal()
  local earlier = args.key and get(task, 'signalled:' .. args.key)
  if earlier then return earlier ~= args.digest and 'conflict' or nil end
  if not is_going(task) then return 'finished' end
  if not give_to_a_waiter() then
    if (state.signals or 0) >= MOST_SIGNALS or (state.signal_bytes or 0) + #data > MOST_JOURNAL_BYTES then return 'full' end
    waits.keep_signal(task, args.name, data)
  end
  if args.key then put(task, 'signalled:' .. args.key, args.digest) end
  emit(task, nil, {type = 'signalled', name = args.name, by = args.by})
end

local refused = refusal()
local reply = progress(task)
reply.head, reply.refused = get(task, 'head'), refused
return reply
