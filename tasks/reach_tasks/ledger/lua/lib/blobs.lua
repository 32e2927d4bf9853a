-- Uses: tasks
-- Where blobs are kept (ledger/packing.py says what they are). A task has a hash of them, which expires with it.
-- The tasks of a session share one hash instead, since turns often pass the same things on. There each blob counts its
-- holders: the blobs that refer to it, and the tasks that do. A task's `holds` are let go of once it is gone.

local REFERENCE = '\1(%x+):(%d+)\2'

-- The name and the unpacked size of each blob that the text refers to.
local function references(packed)
  return (packed:find('\1', 1, true) and packed or ''):gmatch(REFERENCE)
end

local function blobs_key(task)
  return task.state.session and KEY.SESSION_BLOBS .. task.state.session or KEY.BLOBS .. task.id
end

local function share_blobs(task)
  local state, key = task.state, blobs_key(task)
  state.holds = state.holds or string.format('%s|%s|%.0f', state.session, task.id, now)
  for number = 1, args.blobs * 2, 2 do
    if call('HSETNX', key, blob(number), blob(number + 1)) == 1 then
      for name in references(blob(number + 1)) do call('HINCRBY', key, 'holders:' .. name, 1) end
    end
  end
  for _, name in ipairs(args.roots) do
    if call('HSETNX', KEY.HOLDS .. state.holds, name, 1) == 1 then call('HINCRBY', key, 'holders:' .. name, 1) end
  end
end

-- Keeps the blobs that came with this call: `args.blobs` pairs of a name and a text.
-- `args.roots` are those that the task itself refers to.
local function store_blobs(task)
  if (args.blobs or 0) == 0 then return end
  if task.state.session then
    share_blobs(task)
  else
    local words = {}
    for number = 1, args.blobs * 2 do words[number] = blob(number) end
    call_in_parts('HSET', blobs_key(task), words)
  end
  task.state.blobs, task.touched, args.blobs = (task.state.blobs or 0) + args.blobs, true, nil
end

-- Gives true once all are let go of. A blob that is freed leaves its own holds to be let go of in turn.
local function release_holds(holds)
  local own, key = KEY.HOLDS .. holds, KEY.SESSION_BLOBS .. split_ref(holds)
  while has_budget() do
    local name, count = unpack(call('HRANDFIELD', own, 1, 'WITHVALUES'))
    if not name then
      call('ZREM', KEY.DUE, 'holds|' .. holds)
      return true
    end
    call('HDEL', own, name)
    spend(0.5)
    if call('HINCRBY', key, 'holders:' .. name, -count) <= 0 then
      local text = call('HGET', key, name) or ''
      for inner in references(text) do
        call('HINCRBY', own, inner, 1)
        spend(0.1)
      end
      call('HDEL', key, name, 'holders:' .. name)
      spend(#text / 20000)
    end
  end
  call('ZADD', KEY.DUE, now, 'holds|' .. holds)
end
