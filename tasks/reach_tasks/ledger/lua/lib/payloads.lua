-- Uses: tasks
-- Payloads are packed text, which refers to the task's blobs (ledger/packing.py). Scripts never unpack it.

local REFERENCE = '\1(%x+):(%d+)\2'
local MOST_ATTACHED_BYTES = 32768

local function unpacked_size(packed)
  local size = #packed
  if not packed:find('\1', 1, true) then return size end
  for name, bytes in packed:gmatch(REFERENCE) do size = size + bytes - #name - #bytes - 3 end
  return size
end

-- Keeps the blobs that came with this call: `args.blobs` pairs of a name and a text.
local function store_blobs(task)
  if (args.blobs or 0) == 0 then return end
  local words = {}
  for number = 1, args.blobs * 2 do words[number] = blob(number) end
  call_in_parts('HSET', KEY.BLOBS .. task.id, words)
  task.state.blobs, task.touched, args.blobs = (task.state.blobs or 0) + args.blobs, true, nil
end

-- Adds to a reply the small blobs that these texts refer to. The caller reads the rest with plain commands.
local function attach_blobs(reply, task, ...)
  if not task.state.blobs then return end
  local found, room = {}, MOST_ATTACHED_BYTES
  local function attach(packed, is_paid_for)
    for name, bytes in packed:gmatch(REFERENCE) do
      if not found[name] and (is_paid_for or tonumber(bytes) <= room) then
        found[name], room = call('HGET', KEY.BLOBS .. task.id, name) or nil, is_paid_for and room or room - bytes
        attach(found[name] or '', true)
      end
    end
  end
  for _, texts in ipairs({...}) do
    for _, text in pairs(texts) do
      if type(text) == 'string' and text:find('\1', 1, true) then attach(text) end
    end
  end
  reply.blobs = some(found)
end
