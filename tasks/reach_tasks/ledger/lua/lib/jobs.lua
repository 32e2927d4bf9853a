-- Uses: tasks
-- Work on a task that may be too much for one run. A job starts at once. What the run's budget does not cover waits in
-- the task's `jobs`, for `catch_up.lua`: the caller runs that to the end, or else the sweeper does.
-- A task's jobs run in order, except that one about a single `step` need not wait.

-- By kind: a function that goes on from where the job says, and gives true once it is done.
local JOBS = {}
local behind = {}

local function fall_behind(task)
  if not task.is_behind then behind[#behind + 1] = task.id end
  task.is_behind, task.touched = true, true
  call('ZADD', KEY.DUE, now, 'jobs|' .. task.id)
end

local function start_job(task, job)
  local state = task.state
  if (job.step or not state.jobs) and has_budget() and JOBS[job.kind](task, job) then return end
  state.jobs = state.jobs or {}
  table.insert(state.jobs, job)
  fall_behind(task)
end

local function run_jobs(task)
  local state = task.state
  while state.jobs and has_budget() and JOBS[state.jobs[1].kind](task, state.jobs[1]) do
    table.remove(state.jobs, 1)
    state.jobs, task.touched = some(state.jobs), true
  end
  if state.jobs then fall_behind(task) else call('ZREM', KEY.DUE, 'jobs|' .. task.id) end
end

local function has_job(task, kind)
  for _, job in ipairs(task.state.jobs or {}) do
    if job.kind == kind then return true end
  end
end

-- These two go on from the job's cursor, and give true at the end. They may visit something twice.
local function scan_calls(task, job, visit)
  if not task.state.calls then return true end
  while has_budget() do
    local page = call('SSCAN', KEY.CALLS .. task.id, job.cursor or 0, 'COUNT', 40)
    for _, id in ipairs(page[2]) do
      spend(1)
      if open_task(id) then visit(open_task(id)) end
    end
    job.cursor = page[1]
    if job.cursor == '0' then return true end
  end
end

local function scan_steps(task, job, prefix, visit)
  local pattern = 'step:' .. prefix:gsub('%p', '\\%0') .. '*'
  while has_budget() do
    local page = call('HSCAN', task.key, job.cursor or 0, 'MATCH', pattern, 'COUNT', 200)
    for index = 1, #page[2], 2 do
      local id, text = page[2][index]:sub(6), page[2][index + 1]
      task.steps[id] = task.steps[id] or decode(text)
      spend(0.3 + #text / 4000)
      visit(task, task.steps[id])
    end
    spend(5)
    job.cursor = page[1]
    if job.cursor == '0' then return true end
  end
end

table.insert(before_reply, function(reply)
  reply.behind = some(behind)
end)
