-- Uses: blobs
-- Payloads are packed text, which refers to the task's blobs. Scripts never unpack it.

local MOST_ATTACHED_BYTES = 32768

local function unpacked_size(packed)
  local size = #packed
  for name, bytes in references(packed) do size = size + bytes - #name - #bytes - 3 end
  return size
end

-- Adds to a reply the small blobs that these texts refer to. The caller reads the rest with plain commands.
local function attach_blobs(reply, task, ...)
  if not task.state.blobs then return end
  local found, room = {}, MOST_ATTACHED_BYTES
  local function attach(packed, is_paid_for)
    for name, bytes in references(packed) do
      if not found[name] and (is_paid_for or tonumber(bytes) <= room) then
        found[name], room = call('HGET', blobs_key(task), name) or nil, is_paid_for and room or room - bytes
        attach(found[name] or '', true)
      end
    end
  end
  for _, texts in ipairs({...}) do
    for _, text in pairs(texts) do
      if type(text) == 'string' then attach(text) end
    end
  end
  reply.blobs = some(found)
end
