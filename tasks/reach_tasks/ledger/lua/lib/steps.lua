-- Uses: waiters, retention, agents, streams, charges
-- A step has one place at a time: an agent's queue or hold, an attempt, a person's inbox, a wait, or none.

local LAUNCH_GRACE_MS = 1500 -- how long whoever readied a step has to route it, before the sweeper does
local woken = {} -- steps that this run has made ready in other tasks than its own

-- For a step that is queued or held. One that has a `line` is also in that sorted set, and its message is in the ledger.
local function leave_backlog(task, step)
  local ref = ref_of(task, step)
  call('ZREM', (step.place == 'queued' and KEY.QUEUED or KEY.HELD) .. step.agent, ref)
  if step.line then call('ZREM', step.line, ref) end
  if step.line or step.place == 'held' then drop(task, 'message:' .. step.id) end
  step.line = nil
end

local function vacate(task, step)
  local place, ref, state = step.place, ref_of(task, step), task.state
  if step.status == 'RETRYING' then
    call('ZREM', KEY.BACKING_OFF .. step.agent, ref)
  elseif place == 'queued' or place == 'held' then
    leave_backlog(task, step)
    tenants.count(task, 'waiting', -1)
    for _, limit in ipairs(step.admitted or {}) do
      call('ZREM', KEY.ADMITTED .. step.agent .. '|' .. limit, ref)
      changed_limits[limit] = true
    end
    step.admitted = nil
  elseif place == 'running' or place == 'deferred' then
    local agent = open_agent(step.agent)
    local outcome = task.answer and task.answer.lease == step.lease and task.answer.outcome
    if step.holds or step.usage or not outcome then charges.settle(task, step, outcome) end
    tenants.count(task, 'running', -1)
    call('HDEL', KEY.RUNNING .. agent.id, step.lease)
    call('ZREM', KEY.LEASES, ref)
    if state.calls then call('SREM', KEY.CALLING .. agent.id, step.lease) end
    if step.probe and step.probe == agent.opened_at then set_agent(agent, 'probes', (agent.probes or 1) - 1) end
    if place == 'running' then state.running = state.running - 1 end
    step.lease, step.secret, step.probe, step.started_at, step.once, step.paced_at = nil, nil, nil, nil, nil, nil
    step.reports, step.report_bytes, step.reports_capped = nil, nil, nil
    step.usage, step.has_requested = nil, nil
    agent.freed = true
  elseif place == 'suspended' then
    waiters.remove(task, step)
  elseif place == 'handover' then
    call('ZREM', KEY.HANDOVERS, step.handover.id)
    call('HDEL', KEY.HANDOVER_STEPS, step.handover.id)
    if state.caller then waiters.remove_handover(step) end
    state.handovers, step.handover = state.handovers - 1, nil
  end
  step.place, step.over_budget = nil, nil
end

-- A change of status in place. `due` is when the sweeper should look at the step if nothing else has.
local function mark(task, step, status, due)
  local counts = task.state.steps_by_status or {}
  counts[step.status] = (counts[step.status] or 0) > 1 and counts[step.status] - 1 or nil
  if not FINAL[status] then counts[status] = (counts[status] or 0) + 1 end
  step.status, step.version, task.state.steps_by_status = status, step.version + 1, counts
  task.changed[step.id], task.due[step.id], step.routings = step, due, nil
  spend(1)
end

local function move(task, step, status, due)
  vacate(task, step)
  mark(task, step, status, due)
end

local function make_ready(task, step)
  -- Later steps of a large fan-out get longer, since they are routed in turn.
  move(task, step, 'ROUTING', now + LAUNCH_GRACE_MS + #task.ready)
  task.ready[#task.ready + 1] = step
end

local function warn(task, step, warning)
  step.warnings = step.warnings or {}
  for _, each in ipairs(step.warnings) do
    if each == warning then return end
  end
  table.insert(step.warnings, warning)
  touch(task, step)
end

local function parent_id(id)
  return id:match(ITEM_ID) or id:match(ROUND_ID) or id:match(NESTED_ID)
end

local function create_steps(task, new_steps)
  for _, new in ipairs(new_steps) do
    local step = {id = new.id, status = 'PENDING', version = 0, attempts = 0, history = new.history}
    task.steps[step.id], task.changed[step.id] = step, step
    spend(0.5)
    if new.item then put(task, 'item:' .. step.id, new.item) end
    if #new.dependents > 0 then put(task, 'dependents:' .. step.id, encode(new.dependents)) end
    if new.upstream_of ~= '' then step.upstream_of = new.upstream_of end
    if #new.needs > 0 then
      put(task, 'needs:' .. step.id, encode(new.needs))
      step.waits_for, step.upstream_of = #new.needs, step.id
    elseif task.state.start_at and task.state.start_at > now then
      task.due[step.id] = task.state.start_at
    else
      make_ready(task, step)
    end
  end
end
