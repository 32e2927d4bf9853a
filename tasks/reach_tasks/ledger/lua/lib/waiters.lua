-- Uses: tasks
-- A step that is suspended, or waits for a person, is listed in each task that called it, so that the top task shows it.
-- A suspended step's `wait` is {kind, id, name, since, ends_at, question_id, call, listed_in, stream_entries}.

local waiters = lazy(function(waiters)
  function waiters.task_and_callers(task)
    local line = {}
    while task do
      line[#line + 1] = task
      task = task.state.caller and open_task(task.state.caller)
    end
    return line
  end

  function waiters.key(task_id, name)
    return KEY.WAITERS .. task_id .. '|' .. name
  end

  local function count_waiter(task, step, by)
    local state, wait = task.state, step.wait
    local function plus(count) return (count or 0) + by > 0 and (count or 0) + by or nil end
    state.suspended = plus(state.suspended)
    state.waiting = state.suspended and (by > 0 and {kind = wait.kind, since = wait.since} or state.waiting)
    if step.agent and call('HINCRBY', KEY.SUSPENDED, step.agent, by) <= 0 then call('HDEL', KEY.SUSPENDED, step.agent) end
    for _, id in ipairs(wait.question_id and wait.listed_in or {}) do
      local each = open_task(id)
      if each then each.state.questions, each.touched = plus(each.state.questions), true end
    end
  end

  function waiters.add(task, step)
    local wait, ref = step.wait, ref_of(task, step)
    local line = waiters.task_and_callers(task)
    for index = 2, #line do line[index].state.call_has_waited, line[index].touched = true, true end
    if wait.kind == 'signal' or wait.kind == 'answer' then
      wait.listed_in = {}
      for index, each in ipairs(line) do
        wait.listed_in[index] = each.id
        if wait.question_id then
          call('HSET', KEY.QUESTIONS .. each.id, wait.question_id, ref)
        else
          call('ZADD', waiters.key(each.id, wait.name), clock[1] * 1000000 + clock[2], ref)
        end
      end
    end
    count_waiter(task, step, 1)
  end

  function waiters.remove(task, step)
    local wait = step.wait
    for index, id in ipairs(wait.listed_in or {}) do
      if wait.question_id then
        call('HDEL', KEY.QUESTIONS .. id, wait.question_id)
        if wait.stream_entries then call('XDEL', KEY.STREAM .. id, wait.stream_entries[index]) end -- or a late reader would ask it
        if id ~= task.id and open_task(id) then emit(open_task(id), nil, {type = 'question_closed', question_id = wait.question_id}) end
      else
        call('ZREM', waiters.key(id, wait.name), ref_of(task, step))
      end
    end
    if wait.question_id then drop(task, 'question:' .. step.id) end
    count_waiter(task, step, -1)
    step.wait = nil
  end

  function waiters.add_handover(task, step)
    local handover, callers = step.handover, waiters.task_and_callers(task)
    local shown = encode({handover_id = handover.id, task_id = task.id, step_id = step.id, reason = handover.reason})
    handover.listed_in = {}
    for index = 2, #callers do
      local caller = callers[index]
      table.insert(handover.listed_in, caller.id)
      caller.state.call_has_waited, caller.touched = true, true
      call('HSET', KEY.NESTED_HANDOVERS .. caller.id, handover.id, shown)
      if not FINAL[caller.state.status] then
        emit(caller, nil, {type = 'call_handed_over', call = task.id, reason = handover.reason})
        call('PUBLISH', KEY.EVENTS .. caller.id, 'NEED_HANDOVER') -- ends a `?wait`
      end
    end
  end

  function waiters.remove_handover(step)
    for _, id in ipairs(step.handover.listed_in or {}) do
      call('HDEL', KEY.NESTED_HANDOVERS .. id, step.handover.id)
      local caller = open_task(id)
      if caller and not FINAL[caller.state.status] then emit(caller, nil, {type = 'call_handover_closed'}) end
    end
  end
end)
