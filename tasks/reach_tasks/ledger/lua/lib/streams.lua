-- Uses: jobs
-- A task's stream. An entry is either `step ID chunks LINES`, with one chunk's JSON a line, or `event JSON`.
-- A step that has streamed has `stream`: {run, count, bytes, first, last, at, digest, is_cut}. The task sums their `stream_bytes`.

local STREAM_CUT = 'later chunks were dropped: a task streams at most 4 MiB'

local function add_to_stream(task, ...)
  if not task.state.stream_bytes then task.state.stream_bytes, task.touched = 0, true end
  call('PUBLISH', KEY.EVENTS .. task.id, STREAMED)
  return call('XADD', KEY.STREAM .. task.id, '*', ...)
end

-- Any event but a chunk. Readers get it as it is.
local function add_stream_event(task, json)
  add_to_stream(task, 'event', json)
end

-- The caller saves the step.
local function reset_stream(task, step)
  local old = step.stream or {bytes = 0}
  step.stream, task.state.stream_bytes = nil, (task.state.stream_bytes or 0) - old.bytes
  for index, warning in ipairs(step.warnings or {}) do
    if warning == STREAM_CUT then table.remove(step.warnings, index) end
  end
  step.warnings = step.warnings and some(step.warnings)
  add_stream_event(task, '{"type":"reset","step_id":' .. encode(step.id) .. '}')
  if old.first then start_job(task, {kind = 'drop_chunks', step = step.id, from = old.first, to = old.last}) end
end

function JOBS.drop_chunks(task, job)
  while has_budget() do
    local entries = call('XRANGE', KEY.STREAM .. task.id, job.from, job.to, 'COUNT', 50)
    for _, entry in ipairs(entries) do
      local id, fields = entry[1], entry[2]
      if fields[1] == 'step' and fields[2] == job.step then call('XDEL', KEY.STREAM .. task.id, id) end
      job.from = '(' .. id
      spend(0.2 + #fields[#fields] / 20000)
    end
    if #entries < 50 then return true end
  end
end
