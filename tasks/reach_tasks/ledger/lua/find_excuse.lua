-- What an attempt that gave no answer had done meanwhile.
-- In:     task, step, only_blocking (ask of a running attempt, and only for a call that waits now, while other steps wait for
--         the attempt's slot)
-- Out:    advanced (it went beyond the attempt before it); call (one of its own that is unfinished, and has had to wait)
-- Uses: endings

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step then return end

if args.only_blocking and (step.once or not step.agent or call('EXISTS', KEY.QUEUED .. step.agent, KEY.HELD .. step.agent) == 0) then return end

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
