-- Uses: jobs
-- A task's stream. An entry is either `step ID chunks LINES`, with one chunk's JSON a line, or `event JSON`.
-- A step that has streamed has `stream`: {run, count, bytes, first, last, at, digest, is_cut}. The task sums their `stream_bytes`.

local streams = lazy(function(streams)
  local MOST_ENTRIES_READ = 5000
  streams.CUT_WARNING = 'later chunks were dropped: a task streams at most 4 MiB'

  function streams.add(task, ...)
    if not task.state.stream_bytes then task.state.stream_bytes, task.touched = 0, true end
    call('PUBLISH', KEY.EVENTS .. task.id, STREAMED)
    return call('XADD', KEY.STREAM .. task.id, '*', ...)
  end

  -- Any event but a chunk. Readers get it as it is.
  function streams.add_event(task, json)
    return streams.add(task, 'event', json)
  end

  -- The caller saves the step.
  function streams.reset(task, step)
    local old = step.stream or {bytes = 0}
    step.stream, task.state.stream_bytes = nil, (task.state.stream_bytes or 0) - old.bytes
    for index, warning in ipairs(step.warnings or {}) do
      if warning == streams.CUT_WARNING then table.remove(step.warnings, index) end
    end
    step.warnings = step.warnings and some(step.warnings)
    streams.add_event(task, '{"type":"reset","step_id":' .. encode(step.id) .. '}')
    local kept = step.kept_chunks or {}
    if old.first or kept.first then
      jobs.start(task, {kind = 'drop_chunks', step = step.id, from = kept.first or old.first, to = old.last or kept.last})
    end
    if kept.first then
      local id = streams.add(task, 'step', step.id, 'chunks', get(task, 'chunks:' .. step.id))
      step.kept_chunks = {first = id, last = id}
    end
  end

  -- What an agent streamed before it forwarded the step stays, and comes again after any later reset.
  -- False if other steps' entries lie so thick between them that one run cannot read them.
  function streams.keep_chunks(task, step)
    local stream, lines = step.stream, {get(task, 'chunks:' .. step.id)}
    if stream.first then
      local entries = call('XRANGE', KEY.STREAM .. task.id, stream.first, stream.last, 'COUNT', MOST_ENTRIES_READ)
      if #entries == MOST_ENTRIES_READ then return false end
      spend(#entries / 10)
      for _, entry in ipairs(entries) do
        local fields = entry[2]
        if fields[1] == 'step' and fields[2] == step.id then lines[#lines + 1] = fields[4] end
      end
      put(task, 'chunks:' .. step.id, table.concat(lines, '\n'))
      step.kept_chunks = {first = (step.kept_chunks or stream).first, last = stream.last}
    end
    step.stream = nil
    return true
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
end)
