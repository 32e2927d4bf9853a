-- Uses: remotes
-- Tasks and steps are read once, changed in memory, and written back with their events as the script ends.

local tasks = {}

-- How much one run may do, in changes of a step, each of which takes Redis about 30 microseconds.
local budget = 600

local function spend(units)
  budget = budget - units
end

local function has_budget()
  return budget > 0
end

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

-- A change that is no change of status, and leaves the step due when it was.
local function touch(task, step)
  if not task.changed[step.id] then task.changed[step.id], task.due[step.id] = step, step.due_at end
end

local function put(task, field, value)
  task.writes[field] = value
end

local function get(task, field)
  return task.writes[field] or call('HGET', task.key, field) or nil
end

-- A task that was stored with no tenant is its owner's.
local function tenant_of(task)
  return task.state.tenant or decode(get(task, 'head')).owner or DEFAULT_TENANT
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

-- An unfinished task has the status of its step that is furthest on.
local function status_of(state)
  if state.handovers > 0 then return 'NEED_HANDOVER' end
  if state.questions then return 'NEED_INPUT' end
  if state.planning then return 'ROUTING' end
  if state.running > 0 then return 'RUNNING' end
  for _, status in ipairs({'DISPATCHED', 'RETRYING', 'WAITING', 'ROUTING'}) do
    if (state.steps_by_status or {})[status] then return status end
  end
  return 'PENDING'
end

local has_archive

local function is_archived(task)
  if has_archive == nil then has_archive = call('HEXISTS', KEY.ARCHIVE, 'on') == 1 end
  return has_archive and not task.state.chore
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
    if step.remote then remotes.abandon_if_left(task, step) end
    put(task, 'step:' .. id, encode(step))
  end
  if not FINAL[state.status] then state.status = status_of(state) end
  if FINAL[state.status] and is_archived(task) then
    state.edition = (state.edition or 0) + 1
    call('ZADD', KEY.OUTBOX, state.ended_at, task.id)
  end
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

local function write_all_back()
  for _, task in pairs(tasks) do
    if next(task.changed) or next(task.writes) or #task.events > 0 or task.touched then
      write_back(task)
      task.changed, task.due, task.writes, task.events, task.touched = {}, {}, {}, {}, nil
    end
  end
end

table.insert(before_reply, write_all_back)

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
