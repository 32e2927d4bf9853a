-- Uses: jobs, blobs
-- How long a finished task is kept. A call lives as long as its caller, so that a retry of the caller always finds it.

-- Redis frees a key that expires while everyone waits, and one that is unlinked in the background.
-- So the sweeper unlinks a large task when its time is up, and its keys expire this much later.
local UNLINK_GRACE_MS, LARGE_STEPS, LARGE_BLOBS = 60000, 5000, 20000
local HOLDS_OUTLAST_MS = 1000

local function keys_of(task)
  local names = {task.key, KEY.EVENTS .. task.id, KEY.DONE .. task.id}
  names[#names + 1] = task.state.blobs and not task.state.holds and KEY.BLOBS .. task.id or nil
  names[#names + 1] = task.state.calls and KEY.CALLS .. task.id
  return names
end

-- What its idempotency key says, if the key is still this task's.
local function holds_key(task)
  local value = task.state.idempotency and call('GET', KEY.IDEMPOTENCY .. task.state.idempotency)
  return value and split_ref(value) == task.id and value:gsub('|archived$', '') or nil
end

local function set_expiry(task, ms)
  local state = task.state
  if is_archived(task) then -- nothing expires by itself: evict.lua removes the task, once it is copied
    if ms then call('ZADD', KEY.LEAVING, now + ms, task.id) else call('ZREM', KEY.LEAVING, task.id) end
    if ms and call('PTTL', task.key) == -1 then return end
    ms = nil
  end
  local grace_ms = ((state.fanned_out or 0) > LARGE_STEPS or (state.blobs or 0) > LARGE_BLOBS) and UNLINK_GRACE_MS or 0
  local function set(name, after_ms)
    if ms then call('PEXPIRE', name, ms + after_ms) else call('PERSIST', name) end
  end
  for _, name in ipairs(keys_of(task)) do set(name, grace_ms) end
  if state.stream_bytes then
    -- It has an expiry of its own from the task's end, unless a caller may replay it.
    local name = KEY.STREAM .. task.id
    if state.caller or not FINAL[state.status] then set(name, 0) elseif ms then call('PEXPIRE', name, ms, 'LT') end
  end
  if state.idempotency then set(KEY.IDEMPOTENCY .. state.idempotency, 0) end
  if ms and grace_ms > 0 then call('ZADD', KEY.DUE, now + ms, 'expiry|' .. task.id) end
  if state.holds and ms then
    call('ZADD', KEY.DUE, now + ms + grace_ms + HOLDS_OUTLAST_MS, 'holds|' .. state.holds)
  elseif state.holds then
    call('ZREM', KEY.DUE, 'holds|' .. state.holds)
  end
end

-- Sets how long a task and the calls that it made are kept; nil is for ever.
local function retain(task, ms)
  local has_more = task.state.calls or task.state.jobs
  if not (ms and has_more) then set_expiry(task, ms) end
  if has_more then jobs.start(task, {kind = ms and 'expire' or 'persist', ms = ms}) end
end

-- The task itself comes last, so that it cannot expire with the job unfinished.
function JOBS.expire(task, job)
  local is_done = jobs.scan_calls(task, job, function(nested)
    if FINAL[nested.state.status] then retain(nested, job.ms) end
  end)
  if is_done then set_expiry(task, job.ms) end
  return is_done
end

JOBS.persist = JOBS.expire

local function is_kept_for_caller(task)
  local caller = task.state.caller and open_task(task.state.caller)
  return caller and not jobs.has(caller, 'expire') and call('PTTL', caller.key) == -1
end

table.insert(before_reply, function()
  local ended = {}
  for _, task in pairs(tasks) do ended[#ended + 1] = task.ended and not task.state.follow_up and task or nil end
  if #ended > 0 then write_all_back() end -- only a key that exists can be given an expiry
  for _, task in ipairs(ended) do
    local state = task.state
    if not state.deliveries and not is_kept_for_caller(task) then
      retain(task, state.status == 'SUCCEEDED' and state.keep_succeeded_ms or state.keep_finished_ms)
    end
  end
end)
