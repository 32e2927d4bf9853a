-- A person's decision on a handover, or its expiry. The first one wins.
-- In:     task, step, handover, decision, by, and an order, or an error that ends the task and the step's history;
--         none of those for an expiry
-- Out:    progress, and `recorded` if this decision was the first, and in time
-- Events: decided, then those of the order or the stop
-- Uses: orders

local task = open_live_task(args.task)
if not task then return {gone = true} end
local step = open_live_step(task, args.step)
if jobs.has(task, 'reopen') then return progress(task) end
if not step or not step.handover or step.handover.id ~= args.handover then return progress(task) end
if task.state.stopped and args.decision == 'resume' then return progress(task) end

-- An expiry holds even when no sweeper was running at the time.
local expired = step.handover.expires_at and step.handover.expires_at <= now
if expired then
  local message = 'nobody decided step ' .. step.id .. ' before its handover expired'
  args.decision, args.by, args.error, args.order, args.edited = 'expire', 'reach', {code = 'rejected', message = message}, nil, nil
elseif args.decision == 'expire' then
  return progress(task)
end

note_closed(task, step, {type = 'decided', decision = args.decision, by = args.by})
emit(task, step, {type = 'decided', handover_id = args.handover, decision = args.decision, by = args.by, edited = args.edited})
if step.remote and args.decision == 'resume' then remotes.resume(step, args.edited) end
if args.order then
  carry_out(task, step, args.order, {})
else
  move(task, step, 'TERMINATED')
  step.error, step.blocks, step.history = args.error, true, args.history or step.history
  emit(task, step, {type = 'terminated'})
  if task.state.stopped then
    task.state.stopped = {status = 'TERMINATED', error = task.state.stopped.status == 'TERMINATED' and task.state.stopped.error or args.error}
    end_if_stopped(task)
  else
    stopping.stop(task, 'TERMINATED', args.error, args.by)
  end
end
local reply = progress(task)
reply.recorded = not expired or nil
return reply
