-- Uses: tasks
-- Work on a task that may be too much for one run. A job starts at once. What the run's budget does not cover waits in
-- the task's `jobs`, for `catch_up.lua`: the caller runs that to the end, or else the sweeper does.
-- A task's jobs run in order, except that one about a single `step` need not wait.

-- By kind: a function that goes on from where the job says, and gives true once it is done.
local JOBS = {}
local behind = {}

local jobs = lazy(function(jobs)
  local function go_on(task, job)
    while not JOBS[job.kind] and next(unloaded) do load_library(next(unloaded)) end -- a lazy library defines this kind
    return JOBS[job.kind](task, job)
  end

  function jobs.leave_to_sweeper(task)
    if not task.is_behind then behind[#behind + 1] = task.id end
    task.is_behind, task.touched = true, true
    call('ZADD', KEY.DUE, now, 'jobs|' .. task.id)
  end

  function jobs.start(task, job)
    local state = task.state
    if (job.step or not state.jobs) and has_budget() and go_on(task, job) then return end
    state.jobs = state.jobs or {}
    table.insert(state.jobs, job)
    jobs.leave_to_sweeper(task)
  end

  function jobs.run(task)
    local state = task.state
    while state.jobs and has_budget() and go_on(task, state.jobs[1]) do
      table.remove(state.jobs, 1)
      state.jobs, task.touched = some(state.jobs), true
    end
    if state.jobs then jobs.leave_to_sweeper(task) else call('ZREM', KEY.DUE, 'jobs|' .. task.id) end
  end

  function jobs.has(task, kind)
    for _, job in ipairs(task.state.jobs or {}) do
      if job.kind == kind then return true end
    end
  end

  -- These two go on from the job's cursor, and give true at the end. They may visit something twice.
  function jobs.scan_calls(task, job, visit)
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

  function jobs.scan_steps(task, job, prefix, visit)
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
end)

table.insert(before_reply, function(reply)
  reply.behind = some(behind)
end)
