-- Uses: remotes
-- Tasks and steps are read once, changed in memory, and written back with their events as the script ends.

local tasks = {}

local function track_task(id, state)
  tasks[id] = {id = id, key = KEY.TASK .. id, state = state, steps = {}, changed = {}, due = {}, writes = {}, events = {}, ready = {}}
  return tasks[id]
end

local function open_task(id)
  if tasks[id] then return tasks[id] end
  local state = call('HGET', KEY.TASK .. id, 'state')
  return state and track_task(id, decode(state)) or nil
end

local function open_step(task, id)
  if not task.steps[id] then
    local step = call('HGET', task.key, 'step:' .. id)
    task.steps[id] = step and decode(step) or nil
  end
  return task.steps[id]
end

local function open_ref(ref)
  local task_id, step_id = split_ref(ref)
  local task = open_task(task_id)
  return task, task and open_step(task, step_id)
end

local function ref_of(task, step)
  return task.id .. '|' .. step.id
end

local function put(task, field, value)
  task.writes[field] = value
end

local function get(task, field)
  return task.writes[field] or call('HGET', task.key, field) or nil
end

local function drop(task, field)
  task.writes[field] = nil
  call('HDEL', task.key, field)
end

local function emit(task, step, event)
  event.at = now
  if step then
    event.step, event.status = step.id, step.status
    event.agent = event.agent or step.agent
  end
  task.events[#task.events + 1] = encode(event)
end

-- Sets how long a task and the calls that it made are kept; nil is for ever.
-- A call lives as long as its caller, so that a retry of the caller always finds it.
local function retain(id, state, ms)
  local names = {KEY.TASK .. id, KEY.EVENTS .. id, KEY.DONE .. id}
  names[#names + 1] = state.idempotency and KEY.IDEMPOTENCY .. state.idempotency
  names[#names + 1] = state.blobs and KEY.BLOBS .. id
  names[#names + 1] = state.calls and KEY.CALLS .. id
  for _, name in ipairs(names) do
    if ms then call('PEXPIRE', name, ms) else call('PERSIST', name) end
  end
  for _, call_id in ipairs(state.calls and call('SMEMBERS', KEY.CALLS .. id) or {}) do
    local child = open_task(call_id)
    if child and FINAL[child.state.status] then retain(call_id, child.state, ms) end
  end
end

local function start_retention(task)
  local state = task.state
  if state.deliveries or state.caller and call('PTTL', KEY.TASK .. state.caller) == -1 then return end
  retain(task.id, state, state.status == 'SUCCEEDED' and state.keep_succeeded_ms or state.keep_finished_ms)
end

-- An unfinished task has the status of its step that is furthest on.
local function status_of(state)
  if state.handovers > 0 then return 'NEED_HANDOVER' end
  if state.planning then return 'ROUTING' end
  if state.running > 0 then return 'RUNNING' end
  for _, status in ipairs({'DISPATCHED', 'RETRYING', 'WAITING', 'ROUTING'}) do
    if (state.steps_by_status or {})[status] then return status end
  end
  return 'PENDING'
end

local function write_back(task)
  local state = task.state
  for id, step in pairs(task.changed) do
    local entry = 'step|' .. ref_of(task, step)
    if task.due[id] then
      call('ZADD', KEY.DUE, task.due[id], entry)
    elseif step.due_at then
      call('ZREM', KEY.DUE, entry)
    end
    step.due_at = task.due[id]
    if step.remote then abandon_remote_if_left(task, step) end
    put(task, 'step:' .. id, encode(step))
  end
  if not FINAL[state.status] then state.status = status_of(state) end
  local words = {'state', encode(state)}
  for field, value in pairs(task.writes) do
    words[#words + 1], words[#words + 2] = field, value
  end
  call_in_parts('HSET', task.key, words)
  if #task.events > 0 then
    call_in_parts('RPUSH', KEY.EVENTS .. task.id, task.events)
    call('PUBLISH', KEY.EVENTS .. task.id, state.status)
  end
end

table.insert(before_reply, function()
  local ended = {}
  for _, task in pairs(tasks) do
    if next(task.changed) or next(task.writes) or #task.events > 0 or task.touched then write_back(task) end
    if task.ended and not task.state.follow_up then ended[#ended + 1] = task end
  end
  for _, task in ipairs(ended) do start_retention(task) end
end)

local revision

local function fleet_revision()
  revision = revision or tonumber(call('HGET', KEY.FLEET, 'revision')) or 0
  return revision
end

-- The reply of a script that moves a task on: its state, and the steps that now need a decision.
local function progress(task)
  local ready = {}
  for _, step in ipairs(task.ready) do
    if step.status == 'ROUTING' then ready[#ready + 1] = step end
  end
  task.ready = {}
  return {state = task.state, ready = some(ready), revision = fleet_revision()}
end
