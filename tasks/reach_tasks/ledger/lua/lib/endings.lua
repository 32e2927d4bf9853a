-- Uses: steps
-- How steps and tasks end, and what each ending sets in motion.

local stop

-- `by` is 1, or -1 for a task that is reopened, which will be counted when it ends again.
local function count_task(state, by)
  local key = KEY.TOTALS .. math.floor(state.ended_at / 3600000)
  local kind = table.concat({state.workflow and 'workflow' or 'single', state.status, state.troubled_at and 'troubled' or 'smooth', state.handed_over and 'person' or 'alone'}, '|')
  if by < 0 and call('HEXISTS', key, kind) == 0 then return end
  if call('HINCRBY', key, kind, by) == 1 then call('EXPIRE', key, 8 * 86400) end
  if state.troubled_at and state.status == 'SUCCEEDED' then call('HINCRBY', key, 'recovery_ms', now - state.troubled_at) end
end

local function calls_of(task, step)
  local ids = {}
  for number = 1, step.calls or 0 do ids[number] = get(task, 'call:' .. step.id .. ':' .. number) end
  return ids
end

-- Nobody waits for these calls any more, so none of them may still pay. A retry of their caller reopens them.
local function abandon_calls(ids)
  for _, id in ipairs(ids) do
    local nested = open_task(id)
    if nested then stop(nested, 'TERMINATED', {code = 'cancelled', message = 'its caller failed'}, nil, true) end
  end
end

local function end_task(task, status)
  local state = task.state
  state.status, state.ended_at, task.ended = status, now, true
  emit(task, nil, {type = 'task_ended', status = status})
  call('RPUSH', KEY.DONE .. task.id, 1)
  if state.deadline_at then call('ZREM', KEY.DUE, 'deadline|' .. task.id) end
  if state.follow_up then call('ZADD', KEY.DUE, now, 'ended|' .. task.id) end
  if not state.chore then
    call('ZREM', KEY.INDEX .. 'OPEN', task.id)
    call('ZADD', KEY.INDEX .. status, now, task.id)
    count_task(state, 1)
  end
  if state.calls and status == 'FAILED' and not state.stopped then abandon_calls(call('SMEMBERS', KEY.CALLS .. task.id)) end
  local delivered = state.delivers and open_task(state.delivers)
  if delivered and delivered.state.deliveries then
    delivered.state.deliveries = delivered.state.deliveries > 1 and delivered.state.deliveries - 1 or nil
    delivered.touched, delivered.ended, state.delivers = true, FINAL[delivered.state.status], nil
  end
end

-- A stopped task still waits for people to settle its unknown outcomes.
local function end_if_stopped(task)
  if task.state.handovers == 0 then end_task(task, task.state.stopped.status) end
end

-- Gives the step that this one is part of, else the task's state.
local function count_finished(task, step)
  local id = parent_id(step.id)
  local parent = id and open_step(task, id) or task.state
  if id then
    parent.succeeded = (parent.succeeded or parent.size - parent.open - (parent.failed or 0)) + (step.status == 'SUCCEEDED' and 1 or 0)
  end
  parent.open = parent.open - 1
  if step.error and (step.blocks or id) then parent.failed = (parent.failed or 0) + 1 end
  if id then touch(task, parent) end
  return parent
end

local function count_down(task, step)
  local parent = count_finished(task, step)
  if parent.open > 0 then return end
  if parent.id then make_ready(task, parent) else end_task(task, parent.failed and 'FAILED' or 'SUCCEEDED') end
end

-- `ending` has a status, and maybe a result, an error, and whether the step blocks its dependents.
local function end_step(task, step, ending, event)
  move(task, step, ending.status)
  step.error, step.blocks = ending.error, ending.blocks or nil
  step.waiting_since, step.queued_at, step.not_before, step.front = nil, nil, nil, nil
  if ending.result then put(task, 'result:' .. step.id, ending.result) end
  event.type, event.error = event.type or ending.status:lower(), event.error or ending.error
  emit(task, step, event)
  if task.state.stopped then
    count_finished(task, step)
    return end_if_stopped(task)
  end
  if step.error then abandon_calls(calls_of(task, step)) end
  local ended = {step}
  for _, each in ipairs(ended) do
    for _, id in ipairs(decode(get(task, 'dependents:' .. each.id) or '[]')) do
      local dependent = open_step(task, id)
      if dependent.status == 'PENDING' and each.blocks then
        move(task, dependent, 'SKIPPED')
        dependent.blocks, dependent.blocked_by = true, each.id
        emit(task, dependent, {type = 'skipped'})
        ended[#ended + 1] = dependent
      elseif dependent.status == 'PENDING' then
        dependent.waits_for, task.changed[id] = dependent.waits_for - 1, dependent
        if dependent.waits_for == 0 then make_ready(task, dependent) end
      end
    end
    count_down(task, each)
  end
end

local function hand_over(task, step, reason, note, event)
  local expires_ms, notify = unpack(call('HMGET', KEY.FLEET, 'handover_expires_ms', 'handover_notifies'))
  local expires_at = reason ~= 'outcome_unknown' and tonumber(expires_ms) and now + expires_ms or nil
  move(task, step, 'NEED_HANDOVER', expires_at)
  local id = redis.sha1hex(ref_of(task, step) .. step.version .. now):sub(1, 16)
  step.place, step.handover = 'handover', {id = id, reason = reason, note = note, at = now, expires_at = expires_at}
  step.waiting_since, step.queued_at, step.not_before, step.front = nil, nil, nil, nil
  task.state.handovers, task.state.handed_over = task.state.handovers + 1, true
  call('ZADD', KEY.HANDOVERS, now, id)
  call('HSET', KEY.HANDOVER_STEPS, id, ref_of(task, step))
  if tonumber(notify) then call('ZADD', KEY.DUE, now, 'handover|' .. id) end
  event.type, event.handover_id, event.reason = 'handed_over', id, reason
  emit(task, step, event)
end

local function is_going(task)
  return not FINAL[task.state.status] and not task.state.stopped
end

local function stop_steps(task, status, error, by, with_caller)
  local state = task.state
  state.stopped = {status = status, error = error, with_caller = with_caller}
  emit(task, nil, {type = 'stopped', error = error, by = by})
  for _, step in ipairs(all_steps(task)) do
    if step.once then
      hand_over(task, step, 'outcome_unknown', error.message .. ', in mid-attempt', {attempt = step.attempts})
    elseif not FINAL[step.status] and not (step.handover and step.handover.reason == 'outcome_unknown') then
      move(task, step, status)
      step.error, step.blocks = error, true
      emit(task, step, {type = status:lower()})
    end
  end
  end_if_stopped(task)
end

-- Cancel, reject or deadline: nothing more starts, here or in the calls below, even those of a call that has ended.
-- `with_caller` marks a task that stops because its caller has failed, and that a retry of the caller reopens.
function stop(task, status, error, by, with_caller)
  local family = (is_going(task) or with_caller) and {task} or {}
  for _, each in ipairs(family) do
    for _, id in ipairs(each.state.calls and call('SMEMBERS', KEY.CALLS .. each.id) or {}) do family[#family + 1] = open_task(id) end
    if is_going(each) then stop_steps(each, status, error, by, with_caller or (each ~= task and status == 'FAILED') or nil) end
  end
end

local function is_overdue(task)
  return task and task.state.deadline_at and task.state.deadline_at <= now
end

-- Every script opens a task this way, so a deadline holds even when no sweeper is running.
local function open_live_task(id)
  local task = open_task(id)
  if is_overdue(task) and is_going(task) then
    local with_caller = task.state.caller and is_overdue(open_task(task.state.caller))
    stop(task, 'FAILED', {code = 'deadline_exceeded', message = 'the task passed its deadline'}, nil, with_caller)
  end
  return task
end
