-- A page of one index of tasks, newest first.
-- In:     index, before and after_id (the last row seen), oldest_at, limit, labels (see ledger/filters.py)
-- Out:    rows, each with the labels that it is `unsure` of; and `stopped_at` when the page ended before the index did
-- Uses: tasks

local MOST_SCANNED, MOST_BYTES, UNSURE = 2000, 2097152, 'unsure'
local key, bytes = args.index, 0

local function read(id, field)
  local text = call('HGET', KEY.TASK .. id, field)
  bytes = bytes + (text and #text or 0)
  return text
end

-- Reads one field, and decodes it only if the text can be in it at all; most tasks go no further.
local function has(id, field, name, value)
  local text = read(id, field)
  return text and (text:find(value, 1, true) or value:find('[%c"\\/]')) and (decode(text)[name] or '') == value
end

local TESTS = {}

function TESTS.status(id, value) return has(id, 'state', 'status', value) end
function TESTS.owner(id, value) return has(id, 'head', 'owner', value) end
function TESTS.session(id, value) return has(id, 'head', 'session_id', value) end
function TESTS.trace(id, value) return has(id, 'head', 'trace_id', value) end
function TESTS.agent(id, value) return read(id, 'agent:' .. value) end
function TESTS.tenant(id, value) return open_task(id) and tenant_of(open_task(id)) == value end

function TESTS.capability(id, value)
  if read(id, 'capability:' .. value) then return true end
  local text = (read(id, 'head') or '') .. (read(id, 'plan') or '')
  return (text:lower():find(value, 1, true) or text:find('\1', 1, true)) and UNSURE
end

function TESTS.agent_version(id, value, agent)
  local agents = read(id, 'version:' .. value)
  if agents then return not agent or agents:find(' ' .. agent .. ' ', 1, true) end
  local state = read(id, 'state')
  return state and not state:find('"notes_versions":true', 1, true) and UNSURE
end

function TESTS.metadata(id, value, name)
  local text = read(id, 'head')
  if not text or not text:find('metadata"', 1, true) then return false end
  local head = decode(text)
  if head.packed_metadata then return UNSURE end
  local found = (head.metadata or {})[name]
  return found == value or (found ~= nil and type(found) ~= 'string' and UNSURE)
end

-- Nil for a task that does not match; else the labels that Python must check.
local function match(id)
  local unsure = {}
  for _, label in ipairs(args.labels) do
    local kind, detail = label[1]:match('^(.-)%.(.*)$')
    local answer = TESTS[kind or label[1]](id, label[2], detail)
    if not answer then return end
    unsure[#unsure + 1] = answer == UNSURE and label or nil
  end
  return unsure
end

-- That of a failed task with one step. A workflow's takes its document.
local function error_of(task)
  local steps = task.state.status == 'FAILED' and decode(read(task.id, 'outline')).steps
  return steps and #steps == 1 and open_step(task, steps[1]).error or nil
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

local first = rank_after(args.before, args.after_id)
local left = call('ZCOUNT', key, args.oldest_at, '+inf') - first
local rows = {}
for scanned, id in ipairs(left > 0 and call('ZRANGE', key, first, first + math.min(left, MOST_SCANNED) - 1, 'REV') or {}) do
  local unsure = match(id)
  local task = unsure and open_task(id)
  if task then
    rows[#rows + 1] = {id = id, at = position(id)[1], state = task.state, head = read(id, 'head'), error = error_of(task), unsure = some(unsure)}
  end
  if scanned < left and (#rows == args.limit or scanned == MOST_SCANNED or bytes > MOST_BYTES) then return {rows = some(rows), stopped_at = position(id)} end
end
return {rows = some(rows)}
