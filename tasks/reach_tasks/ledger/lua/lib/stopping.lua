-- Uses: endings
-- Stopping a task, or halting a for_each. Either holds from the moment that it is marked: a job goes through the steps,
-- and a script that comes to one before the job does stops it there and then, by `open_live_task` and `open_live_step`.

local function is_going(task)
  return not FINAL[task.state.status] and not task.state.stopped
end

stopping = lazy(function(stopping)
  local DEEPEST_CALL = 100

  local function is_unknown_outcome(step)
    return step.handover and step.handover.reason == 'outcome_unknown'
  end

  function stopping.stop_step(task, step)
    local stopped = task.state.stopped
    if step.once then
      hand_over(task, step, 'outcome_unknown', stopped.error.message .. ', in mid-attempt', {attempt = step.attempts})
    elseif not FINAL[step.status] and not is_unknown_outcome(step) then
      if step.handover then note_closed(task, step, {type = 'stopped'}) end
      move(task, step, stopped.status)
      step.error, step.blocks = stopped.error, true
      emit(task, step, {type = stopped.status:lower()})
    end
  end

  function JOBS.stop_steps(task, job)
    if not jobs.scan_steps(task, job, '', stopping.stop_step) then return end
    for _, step in pairs(task.changed) do stopping.stop_step(task, step) end -- this run may have made some
    task.state.stopping = nil
    end_if_stopped(task)
    return true
  end

  -- `how` has a status, an error, and maybe `by` and `with_caller`.
  local function stop_with_calls(task, how)
    local state = task.state
    if is_going(task) then
      state.stopped, state.stopping = {status = how.status, error = how.error, with_caller = how.with_caller}, true
      emit(task, nil, {type = 'stopped', error = how.error, by = how.by})
      jobs.start(task, {kind = 'stop_steps'})
    end
    if state.calls then
      local with_caller = how.with_caller or how.status == 'FAILED' or nil
      jobs.start(task, {kind = 'stop_calls', status = how.status, error = how.error, by = how.by, with_caller = with_caller})
    end
  end

  function JOBS.stop_calls(task, job)
    if not job.step then return jobs.scan_calls(task, job, function(nested) stop_with_calls(nested, job) end) end
    local step = open_step(task, job.step)
    while (job.done or 0) < step.calls and has_budget() do
      job.done = (job.done or 0) + 1
      local nested = open_task(call_id(task, step, job.done))
      spend(1)
      if nested then stop_with_calls(nested, job) end
    end
    return job.done == step.calls
  end

  -- Cancel, reject or deadline: nothing more starts, here or in the calls below, even those of a call that has ended.
  -- `with_caller` marks a task that stops because its caller has failed, and that a retry of the caller reopens.
  function stopping.stop(task, status, error, by, with_caller)
    if is_going(task) then stop_with_calls(task, {status = status, error = error, by = by, with_caller = with_caller or nil}) end
  end

  function stopping.stop_if_a_caller_has(task)
    local link = task
    for _ = 1, DEEPEST_CALL do
      local caller = link.state.caller and open_task(link.state.caller)
      if not caller then return end
      for _, job in ipairs(caller.state.jobs or {}) do
        if job.kind == 'stop_calls' and (not job.step or job.step == link.state.caller_step) then return stop_with_calls(task, job) end
      end
      link = caller
    end
  end

  local function is_overdue(task)
    return task and task.state.deadline_at and task.state.deadline_at <= now
  end

  function stopping.stop_if_overdue(task)
    if not is_overdue(task) then return end
    local with_caller = task.state.caller and is_overdue(open_task(task.state.caller))
    stopping.stop(task, 'FAILED', {code = 'deadline_exceeded', message = 'the task passed its deadline'}, nil, with_caller)
  end

  local function halted_above(task, step)
    local id = parent_id(step.id)
    return id and (open_step(task, id).halted or halted_above(task, open_step(task, id)))
  end

  -- Under a halted for_each, a step fails rather than wait for an attempt. Those that depend on it are skipped as usual.
  function stopping.halt_step(task, step)
    local is_under_way = step.lease or is_unknown_outcome(step) or (step.size and (step.halted or not step.made))
    if FINAL[step.status] or is_under_way or (step.waits_for or 0) > 0 or task.state.stopped then return end
    local error = halted_above(task, step)
    if error and step.made then
      stopping.halt(task, step, error)
    elseif error then
      end_step(task, step, {status = 'FAILED', error = error, blocks = true}, {})
    end
  end

  function JOBS.halt(task, job)
    return jobs.scan_steps(task, job, job.step .. '[', stopping.halt_step)
  end

  -- The for_each fails with `error` once its running attempts have ended. Items that were never made count as failed.
  function stopping.halt(task, group, error)
    group.halted, task.state.has_halted = error, true
    touch(task, group)
    if group.made then
      local unmade = group.size - group.made
      group.succeeded = successes_of(group)
      group.open, group.failed = group.open - unmade, (group.failed or 0) + unmade
      if group.open == 0 then make_ready(task, group) else move(task, group, 'RUNNING') end
    end
    jobs.start(task, {kind = 'halt', step = group.id})
  end
end)

-- Every script opens a task this way, so a deadline holds even when no sweeper is running.
local function open_live_task(id)
  local task = open_task(id)
  if task and task.state.caller and is_going(task) then stopping.stop_if_a_caller_has(task) end
  if task and task.state.deadline_at then stopping.stop_if_overdue(task) end
  return task
end

local function open_live_step(task, id)
  local step = open_step(task, id)
  if step and task.state.stopping then
    stopping.stop_step(task, step)
  elseif step and task.state.has_halted then
    stopping.halt_step(task, step)
  end
  return step
end
