-- What an attempt that gave no answer had done meanwhile.
-- In:     task, step, only_blocking (ask of a running attempt, and only for a call that waits now, while other work waits for
--         the attempt's slot or its turn in a session)
-- Out:    advanced (it went beyond the attempt before it); call (one of its own that is unfinished, and has had to wait)
-- Uses: endings

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step then return end

if args.only_blocking then
  if step.once or not step.agent then return {} end
  local is_slot_wanted = call('ZCARD', KEY.QUEUED .. step.agent) + call('ZCARD', KEY.HELD .. step.agent) > 0
  local is_turn_wanted = task.state.turn == 'taken' and call('ZCOUNT', KEY.TURNS .. task.state.session, '(0', '+inf') > 0
  if not (is_slot_wanted or is_turn_wanted) then return {} end
end

local function has_waited(nested)
  local state = nested.state
  if FINAL[state.status] then return false end
  local found = state.suspended or state.handovers > 0 or (state.start_at or 0) > now
  found = found or not args.only_blocking and (state.has_waited or state.handed_over)
  jobs.scan_calls(nested, {}, function(inner) found = found or has_waited(inner) end)
  return found
end

local reply = {advanced = step.advanced_in == step.attempts or nil}
for number = step.calls or 0, math.max((step.calls or 0) - 1000, 0) + 1, -1 do
  local nested = open_task(call_id(task, step, number))
  if nested and nested.state.caller_attempt == step.attempts and has_waited(nested) then
    reply.call = nested.id
    break
  end
end
return reply
