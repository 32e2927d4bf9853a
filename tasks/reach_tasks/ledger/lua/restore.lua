-- Keeps a finished task in Redis for the next seconds. With `staged` keys, it first brings it back from the archive.
-- In:     task, top (the task at the top, which is kept as well); staged, blobs, roots, expires_at,
--         absent_at (when Redis was seen to lack the task, before its copy was read)
-- Out:    state, unless there is no such task; or `late`
-- Uses: retention

-- A copy that was read longer ago than this is refused: the task could have come back, changed and left since.
local PINNED_MS = 15000

local function pin(id)
  if open_task(id) then call('HSET', KEY.TASK .. id, 'pinned_until', string.format('%.0f', now + PINNED_MS)) end
end

local function take_staged()
  for name, key in pairs({task = KEY.TASK, events = KEY.EVENTS, blobs = KEY.BLOBS, calls = KEY.CALLS, stream = KEY.STREAM}) do
    if call('PERSIST', args.staged .. name) == 1 then call('RENAME', args.staged .. name, key .. args.task) end
  end
  local task = open_task(args.task)
  local state = task.state
  -- A copy has these only if Redis was lost before a later one was made.
  state.follow_up, state.deliveries, state.jobs, state.turn, state.snapshot = nil, nil, nil, nil, nil
  if state.holds then state.holds, state.blobs = nil, nil end
  store_blobs(task)
  task.touched = nil
  call('HSET', task.key, 'state', encode(state), 'archived_until', string.format('%.0f', args.expires_at))
  call('RPUSH', KEY.DONE .. task.id, 1)
  call('ZADD', KEY.INDEX .. state.status, state.ended_at, task.id)
  call('DEL', KEY.IDEMPOTENCY .. 'task:' .. task.id)
  if state.idempotency then
    local name = KEY.IDEMPOTENCY .. state.idempotency
    local value = holds_key(task)
    if value then call('SET', name, value) else call('SET', name, task.id .. '|' .. get(task, 'fingerprint'), 'NX') end
  end
  set_expiry(task, PINNED_MS)
  return task
end

local task = open_task(args.task)
local is_late = args.staged and now >= args.absent_at + PINNED_MS
if args.staged then
  if not task and not is_late and call('EXISTS', KEY.ERASED .. args.task) == 0 then task = take_staged() end
  for _, name in ipairs({'task', 'events', 'blobs', 'calls', 'stream'}) do call('UNLINK', args.staged .. name) end
end
if not task then return {late = is_late or nil} end
pin(args.task)
pin(args.top)
return {state = task.state}
