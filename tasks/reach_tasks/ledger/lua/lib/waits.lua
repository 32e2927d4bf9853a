-- Uses: steps, journals
-- Suspending a step, and waking it. Each is atomic, so a signal is never lost between them: one that comes first is
-- found by the suspension, and one that comes later finds the step.

local waits = lazy(function(waits)
  -- A task keeps its untaken signals by name, in numbered fields from `first` to `last`. Each is its time, then its data.
  local function signal_queue(task, name)
    return decode(get(task, 'signals:' .. name) or '{"first": 1, "last": 0}')
  end

  function waits.keep_signal(task, name, data)
    local queue, state = signal_queue(task, name), task.state
    queue.last = queue.last + 1
    put(task, 'signal:' .. name .. '|' .. queue.last, string.format('%016.0f', clock[1] * 1000000 + clock[2]) .. data)
    put(task, 'signals:' .. name, encode(queue))
    state.signals, state.signal_bytes = (state.signals or 0) + 1, (state.signal_bytes or 0) + #data
  end

  -- The data of the oldest one that was sent to this task or to a caller of it.
  local function take_signal(task, name)
    local holder, queue, text
    for _, each in ipairs(waiters.task_and_callers(task)) do
      local its_queue = each.state.signals and signal_queue(each, name)
      local first = its_queue and get(each, 'signal:' .. name .. '|' .. its_queue.first)
      if first and (not text or tonumber(first:sub(1, 16)) < tonumber(text:sub(1, 16))) then holder, queue, text = each, its_queue, first end
    end
    if not text then return nil end
    drop(holder, 'signal:' .. name .. '|' .. queue.first)
    queue.first = queue.first + 1
    if queue.first > queue.last then drop(holder, 'signals:' .. name) else put(holder, 'signals:' .. name, encode(queue)) end
    local state = holder.state
    state.signals, state.signal_bytes, holder.touched = state.signals - 1, state.signal_bytes - (#text - 16), true
    return text:sub(17)
  end

  -- With no `data`, the wait's time has run out, or its call has ended.
  function waits.wake(task, step, data, by)
    local wait = step.wait
    local timed_out = not data and (wait.kind == 'signal' or wait.kind == 'answer') or nil
    if wait.id then
      local member = encode(wait.id) .. (timed_out and ':{"timed_out":true}' or ':{"value":' .. (data or 'null') .. '}')
      journals.add(task, step, wait.kind == 'signal' and 'signals' or 'waits', member, #member)
      step.waits_ended, step.wait_bytes = (step.waits_ended or 0) + 1, (step.wait_bytes or 0) + #member
    elseif wait.kind ~= 'call' then -- the step is nothing but this wait
      step.woken = timed_out and 'timed_out' or 'in_time'
      if data then put(task, 'woken:' .. step.id, data) end
    end
    make_ready(task, step)
    emit(task, step, {type = 'woken', kind = wait.kind, name = wait.name, timed_out = timed_out, by = by})
  end

  -- For a step of another task than the script's own.
  function waits.wake_elsewhere(task, step, data, by)
    waits.wake(task, step, data, by)
    task.due[step.id], woken[#woken + 1] = now, ref_of(task, step)
  end

  function waits.is_over(step)
    return step.wait and step.wait.ends_at and step.wait.ends_at <= now
  end

  local function ask(task, step, question)
    local wait = step.wait
    put(task, 'question:' .. step.id, question)
    wait.stream_entries = {}
    for index, each in ipairs(waiters.task_and_callers(task)) do
      wait.stream_entries[index] = streams.add_event(each, '{"type":"question","question_id":"' .. wait.question_id .. '",' .. question:sub(2))
      if each ~= task then emit(each, nil, {type = 'asked', question_id = wait.question_id, name = wait.name}) end
    end
  end

  function waits.suspend(task, step, order, event)
    local wait = {kind = order.waits_for, id = order.wait_id, name = order.name, call = order.call, since = now}
    wait.ends_at = order.for_ms and now + order.for_ms
    wait.question_id = order.question and redis.sha1hex(ref_of(task, step) .. step.version .. now):sub(1, 16)
    move(task, step, 'WAITING', wait.ends_at)
    step.place, step.wait, step.resumes_at, step.waiting_since, task.state.has_waited = 'suspended', wait, step.agent, nil, true
    waiters.add(task, step)
    event.type, event.kind, event.name, event.ends_at, event.question_id = 'suspended', wait.kind, wait.name, wait.ends_at, wait.question_id
    emit(task, step, event)
    if order.question then ask(task, step, order.question) end
    local data, nested = wait.kind == 'signal' and take_signal(task, wait.name) or nil, wait.call and open_task(wait.call)
    if nested and not FINAL[nested.state.status] then
      nested.state.is_awaited, nested.touched = true, true
    elseif data or wait.call or waits.is_over(step) then
      waits.wake(task, step, data)
    end
  end

  function waits.wake_caller(task)
    local caller = open_task(task.state.caller)
    local step = caller and not caller.state.stopped and open_step(caller, task.state.caller_step)
    task.state.is_awaited = nil
    if step and step.wait and step.wait.call == task.id then waits.wake_elsewhere(caller, step) end
  end
end)
