-- A page of one index of tasks, newest first.
-- In:     index, before and after_id (the last row seen), since_ms, limit, and the filters status, agent, owner
-- Out:    rows; and `stopped_at` when the page ended before the index did
-- Uses: tasks

local function wanted(task)
  if args.status and task.state.status ~= args.status then return false end
  if args.owner and (decode(get(task, 'head')).owner or '') ~= args.owner then return false end
  return not args.agent or get(task, 'agent:' .. args.agent) ~= nil
end

-- By bytes, as Redis sorts; Lua's `<` follows the server's locale.
local function sorts_before(one, other)
  for index = 1, #other do
    if one:byte(index) ~= other:byte(index) then return (one:byte(index) or -1) < other:byte(index) end
  end
  return false
end

local key, rows = KEY.INDEX .. args.index, {}
local first = args.before and call('ZCOUNT', key, '(' .. string.format('%.0f', args.before), '+inf') or 0
local ties = args.before and call('ZCOUNT', key, args.before, args.before) or 0
local last = first + ties + (args.status == args.index and not args.agent and not args.owner and args.limit or 500)
local entries, position = call('ZRANGE', key, first, last, 'REV', 'WITHSCORES'), nil
for index = 1, #entries, 2 do
  local id, at = entries[index], tonumber(entries[index + 1])
  if args.since_ms and at < now - args.since_ms then return {rows = some(rows)} end
  if at ~= args.before or sorts_before(id, args.after_id) then
    if #rows == args.limit then return {rows = rows, stopped_at = position} end
    local task = open_task(id)
    if task and wanted(task) then rows[#rows + 1] = {id = id, at = at, state = task.state, head = get(task, 'head')} end
    position = {at, id}
  end
end
return {rows = some(rows), stopped_at = last < call('ZCARD', key) - 1 and position or nil}
