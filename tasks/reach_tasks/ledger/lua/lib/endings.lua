-- Uses: waits, payloads
-- How steps and tasks end, and what each ending sets in motion.

local stopping -- stopping.lua defines it, and the job `stop_calls`

local function keep_totals(key)
  call('EXPIRE', key, 8 * 86400)
end

-- `by` is 1, or -1 for a task that is reopened, which will be counted when it ends again.
local function count_task(state, by)
  local key = KEY.TOTALS .. math.floor(state.ended_at / 3600000)
  local kind = table.concat({state.workflow and 'workflow' or 'single', state.status, state.troubled_at and 'troubled' or 'smooth', state.handed_over and 'person' or 'alone'}, '|')
  if by < 0 and call('HEXISTS', key, kind) == 0 then return end
  add_later(key, kind, by, keep_totals)
  if state.troubled_at and state.status == 'SUCCEEDED' then add_later(key, 'recovery_ms', now - state.troubled_at) end
end

local function call_id(task, step, number)
  return get(task, 'call:' .. step.id .. ':' .. number)
end

-- Nobody waits for these calls any more, so none of them may still pay. A retry of their caller reopens them.
-- With a step, only its own.
local function abandon_calls(task, step)
  local error = {code = 'cancelled', message = 'its caller failed'}
  jobs.start(task, {kind = 'stop_calls', step = step and step.id, status = 'TERMINATED', error = error, with_caller = true})
end

local function end_task(task, status)
  local state = task.state
  state.status, state.ended_at, task.ended = status, now, true
  emit(task, nil, {type = 'task_ended', status = status})
  call('RPUSH', KEY.DONE .. task.id, 1)
  if state.stream_bytes and not state.caller then call('PEXPIRE', KEY.STREAM .. task.id, STREAM_KEPT_MS) end
  if state.deadline_at then call('ZREM', KEY.DUE, 'deadline|' .. task.id) end
  if state.is_awaited then waits.wake_caller(task) end
  if state.holds_up then reservations.call_ended(task) end
  if state.follow_up then call('ZADD', KEY.DUE, now, 'ended|' .. task.id) end
  if not state.chore then
    call('ZREM', KEY.INDEX .. 'OPEN', task.id)
    call('ZADD', KEY.INDEX .. status, now, task.id)
    count_task(state, 1)
  end
  if state.calls and status == 'FAILED' and not state.stopped then abandon_calls(task) end
  local delivered = state.delivers and open_task(state.delivers)
  if delivered and delivered.state.deliveries then
    delivered.state.deliveries = delivered.state.deliveries > 1 and delivered.state.deliveries - 1 or nil
    delivered.touched, delivered.ended, state.delivers = true, FINAL[delivered.state.status], nil
  end
end

-- A stopped task still waits for people to settle its unknown outcomes.
local function end_if_stopped(task)
  if task.state.handovers == 0 and not task.state.stopping then end_task(task, task.state.stopped.status) end
end

local function successes_of(group)
  return group.succeeded or group.size - group.open - (group.failed or 0)
end

-- A for_each whose results can no longer be gathered starts nothing more.
local function halt_if_too_large(task, group)
  if group.most_bytes and (group.gathered or 0) > group.most_bytes and not group.halted then
    local limit = string.format('%.0f bytes (REACH_MAX_GATHER_BYTES)', group.most_bytes)
    stopping.halt(task, group, {code = 'too_large', message = 'the results of ' .. group.id .. ' passed the limit of ' .. limit .. ', so it started no more'})
  end
end

-- Gives the step that this one is part of, else the task's state.
local function count_finished(task, step, result)
  local id = parent_id(step.id)
  local parent = id and open_step(task, id) or task.state
  if id then parent.succeeded = successes_of(parent) + (step.status == 'SUCCEEDED' and 1 or 0) end
  if result and parent.most_bytes then parent.gathered = (parent.gathered or 0) + unpacked_size(result) end
  if parent.is_loop then
    parent.agent, parent.agent_version, parent.attempts = step.agent, step.agent_version, parent.earlier_attempts + step.attempts
  end
  parent.open = parent.open - 1
  if step.error and (step.blocks or id) then
    parent.failed, parent.failed_agent = (parent.failed or 0) + 1, step.agent or step.failed_agent
  end
  if id then touch(task, parent) end
  return parent
end

local function count_down(task, step, result)
  local parent = count_finished(task, step, result)
  if parent.open > 0 then return halt_if_too_large(task, parent) end
  if parent.id then make_ready(task, parent) else end_task(task, parent.failed and 'FAILED' or 'SUCCEEDED') end
end

-- `ending` has a status, and maybe a result, an error, and whether the step blocks its dependents.
local function end_step(task, step, ending, event)
  move(task, step, ending.status)
  step.error, step.blocks = ending.error, ending.blocks or nil
  step.waiting_since, step.queued_at, step.not_before, step.front = nil, nil, nil, nil
  if step.woken then drop(task, 'woken:' .. step.id) end
  step.woken = nil
  if ending.result then put(task, 'result:' .. step.id, ending.result) end
  event.type, event.error = event.type or ending.status:lower(), event.error or ending.error
  emit(task, step, event)
  if task.state.stopped then
    count_finished(task, step, ending.result)
    return end_if_stopped(task)
  end
  if step.error and step.calls then abandon_calls(task, step) end
  local ended = {step}
  for _, each in ipairs(ended) do
    for _, id in ipairs(decode(get(task, 'dependents:' .. each.id) or '[]')) do
      local dependent = open_step(task, id)
      spend(0.5)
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
    count_down(task, each, each == step and ending.result)
  end
end

-- For an hour, or for less if the task itself is kept for less.
local function note_closed(task, step, how)
  local kept_ms = math.min(3600000, task.state.keep_succeeded_ms or math.huge, task.state.keep_finished_ms or math.huge)
  call('SET', KEY.CLOSED_HANDOVER .. step.handover.id, encode(how), 'PX', math.max(math.floor(kept_ms), 1))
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
  if task.state.caller then waiters.add_handover(task, step) end
  if tonumber(notify) then call('ZADD', KEY.DUE, now, 'handover|' .. id) end
  event.type, event.handover_id, event.reason = 'handed_over', id, reason
  emit(task, step, event)
end
