-- A page of one index of tasks, newest first.
-- In:     index, before and after_id (the last row seen), since_ms, limit, and the filters status, agent, owner
-- Out:    rows; and `stopped_at` when the page ended before the index did
-- Uses: tasks

local MOST_SCANNED, MOST_BYTES = 2000, 2097152
local key, bytes = KEY.INDEX .. args.index, 0

local function read(id, field)
  local text = call('HGET', KEY.TASK .. id, field)
  bytes = bytes + (text and #text or 0)
  return text
end

-- Reads one field, and decodes it only if the text is in it at all; most tasks go no further.
local function has(id, field, name, value)
  local text = read(id, field)
  return text and text:find(value, 1, true) and (decode(text)[name] or '') == value
end

local function wanted(id)
  return (not args.agent or call('HEXISTS', KEY.TASK .. id, 'agent:' .. args.agent) == 1)
    and (not args.owner or has(id, 'head', 'owner', args.owner))
    and (not args.status or args.status == args.index or has(id, 'state', 'status', args.status))
end

-- By bytes, as Redis sorts; Lua's `<` follows the server's locale.
local function sorts_before(one, other)
  for index = 1, #other do
    if one:byte(index) ~= other:byte(index) then return (one:byte(index) or -1) < other:byte(index) end
  end
  return false
end

local function rank_after(at, last_id)
  local rank = call('ZCOUNT', key, at + 1, '+inf')
  for _, id in ipairs(call('ZRANGE', key, at, at, 'BYSCORE')) do
    if not sorts_before(id, last_id) then rank = rank + 1 end
  end
  return rank
end

local function position(id)
  return {tonumber(call('ZSCORE', key, id)), id}
end

local first = args.before and rank_after(args.before, args.after_id) or 0
local left = call('ZCOUNT', key, args.since_ms and now - args.since_ms or '-inf', '+inf') - first
local rows = {}
for scanned, id in ipairs(left > 0 and call('ZRANGE', key, first, first + math.min(left, MOST_SCANNED) - 1, 'REV') or {}) do
  local task = wanted(id) and open_task(id)
  if task then rows[#rows + 1] = {id = id, at = position(id)[1], state = task.state, head = read(id, 'head')} end
  if scanned < left and (#rows == args.limit or scanned == MOST_SCANNED or bytes > MOST_BYTES) then return {rows = some(rows), stopped_at = position(id)} end
end
return {rows = some(rows)}
