-- Removes archived tasks from Redis: those whose time is up, and then the next in line until there is room.
-- In:     bytes (that Redis should give back; each task is taken for a small one)
-- Out:    more
-- Uses: retention

local MOST, TASK_BYTES, AGAIN_MS = 200, 100000, 1000

-- A repeat must find the task for as long as the archive has it. A call's key is needed only once it is back.
local function keep_keys(task, archived_until)
  local state, fingerprint = task.state, get(task, 'fingerprint')
  local function keep(name, value)
    if archived_until > now and not state.caller then call('SET', name, value .. '|archived', 'PXAT', archived_until) else call('DEL', name) end
  end
  local value = holds_key(task)
  if value then keep(KEY.IDEMPOTENCY .. state.idempotency, value) end
  -- The gateway makes up a UUID for each task, which nobody can send again.
  if fingerprint and (#task.id ~= 36 or not decode(get(task, 'head')).owner) then
    keep(KEY.IDEMPOTENCY .. 'task:' .. task.id, task.id .. '|' .. fingerprint)
  end
end

-- When to look again at a task that cannot leave yet.
local function stays_until(task, archived_until, pinned_until)
  local state = task.state
  if pinned_until > now then return pinned_until end
  if not archived_until or state.jobs or state.follow_up or call('ZSCORE', KEY.OUTBOX, task.id) then return now + AGAIN_MS end
  if state.caller and call('EXISTS', KEY.TASK .. state.caller) == 1 then
    return math.max(tonumber(call('ZSCORE', KEY.LEAVING, state.caller)) or now + AGAIN_MS, now) + 1
  end
end

-- Unless Redis needs the room, a stream stays for the rest of its hour, and never longer than the archive has its task.
local function leave(task, archived_until, is_due)
  keep_keys(task, archived_until)
  call('ZREM', KEY.INDEX .. task.state.status, task.id)
  call('ZREM', KEY.LEAVING, task.id)
  call('UNLINK', unpack(keys_of(task)))
  if task.state.stream_bytes then
    local stream_until = is_due and math.min(task.state.ended_at + STREAM_KEPT_MS, archived_until) or now
    if stream_until > now then call('PEXPIRE', KEY.STREAM .. task.id, stream_until - now) else call('UNLINK', KEY.STREAM .. task.id) end
  end
  tasks[task.id] = nil
  if task.state.holds then release_holds(task.state.holds) end
end

-- True if the task has left. One that stays keeps its place in line, unless its time is up.
local function try(id, leaves_at)
  local task = open_task(id)
  if not task or not FINAL[task.state.status] then return call('ZREM', KEY.LEAVING, id) end
  local archived_until, pinned_until = unpack(call('HMGET', task.key, 'archived_until', 'pinned_until'))
  local later = stays_until(task, tonumber(archived_until), tonumber(pinned_until) or 0)
  if not later then leave(task, tonumber(archived_until), leaves_at <= now) elseif leaves_at <= now then call('ZADD', KEY.LEAVING, later, id) end
  return not later
end

local due = call('ZRANGE', KEY.LEAVING, '-inf', now, 'BYSCORE', 'LIMIT', 0, MOST)
for _, id in ipairs(due) do try(id, now) end
if #due == MOST then return {more = true} end
if args.bytes <= 0 then return end

-- Those that cannot leave are passed over, in the next run too, until the end of the line is reached.
local passed, wanted = tonumber(call('HGET', KEY.ARCHIVE, 'passed')) or 0, math.ceil(args.bytes / TASK_BYTES)
local page, left = call('ZRANGE', KEY.LEAVING, passed, passed + MOST - 1, 'WITHSCORES'), 0
for index = 1, #page, 2 do
  if left == wanted then break end
  if try(page[index], tonumber(page[index + 1])) then left = left + 1 else passed = passed + 1 end
end
local is_end = #page < 2 * MOST and left < wanted
call('HSET', KEY.ARCHIVE, 'passed', (is_end or left == wanted) and 0 or passed)
return {more = not is_end or nil}
