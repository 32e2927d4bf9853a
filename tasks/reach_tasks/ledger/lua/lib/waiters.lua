-- Uses: tasks
-- Where a suspended step can be found: in the lists of its own task and of each task that called it.
-- Its `wait` is {kind, id, name, since, ends_at, question_id, call, listed_in}.

local function task_and_callers(task)
  local line = {}
  while task do
    line[#line + 1] = task
    task = task.state.caller and open_task(task.state.caller)
  end
  return line
end

local function waiters_key(task_id, name)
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

local function list_waiter(task, step)
  local wait, ref = step.wait, ref_of(task, step)
  if wait.kind == 'signal' or wait.kind == 'answer' then
    wait.listed_in = {}
    for index, each in ipairs(task_and_callers(task)) do
      wait.listed_in[index] = each.id
      if wait.question_id then
        call('HSET', KEY.QUESTIONS .. each.id, wait.question_id, ref)
      else
        call('ZADD', waiters_key(each.id, wait.name), clock[1] * 1000000 + clock[2], ref)
      end
    end
  end
  count_waiter(task, step, 1)
end

local function unlist_waiter(task, step)
  local wait = step.wait
  for _, id in ipairs(wait.listed_in or {}) do
    if wait.question_id then
      call('HDEL', KEY.QUESTIONS .. id, wait.question_id)
      if id ~= task.id and open_task(id) then emit(open_task(id), nil, {type = 'question_closed', question_id = wait.question_id}) end
    else
      call('ZREM', waiters_key(id, wait.name), ref_of(task, step))
    end
  end
  if wait.question_id then drop(task, 'question:' .. step.id) end
  count_waiter(task, step, -1)
  step.wait = nil
end
