-- Requests taught to the matcher. Processes keep a copy, and read them again when the version changes.

local function note_examples_changed()
  call('SET', KEY.EXAMPLES_VERSION, redis.sha1hex(now .. (call('GET', KEY.EXAMPLES_VERSION) or '')))
end

local function forget_example(task_id)
  if call('HDEL', KEY.EXAMPLES, task_id) == 0 then return false end
  note_examples_changed()
  return true
end
