-- Reads a page of a task's stream.
-- In:     task, from (as XRANGE takes it), is_relay (a caller's replay, which may come at any time)
-- Out:    entries, each {id, step, lines} or {id, event}; more; ended; gone (the task has left Redis)

-- A reader holds about this much for each chunk, besides its text.
local PAGE_BYTES, CHUNK_BYTES = 262144, 300

local text = call('HGET', KEY.TASK .. args.task, 'state')
local state = text and decode(text)
local reply = {ended = not state or FINAL[state.status], gone = not state or nil}
if state and not state.stream_bytes then return reply end
if state and reply.ended and now > state.ended_at + STREAM_KEPT_MS and not args.is_relay then return reply end

local entries, size, from = {}, 0, args.from
repeat
  local page = call('XRANGE', KEY.STREAM .. args.task, from, '+', 'COUNT', 16)
  for _, entry in ipairs(page) do
    local fields = entry[2]
    local body = fields[#fields]
    size = size + #body + CHUNK_BYTES * (1 + select(2, body:gsub('\n', '\n')))
    if size > PAGE_BYTES and #entries > 0 then reply.more = true break end
    entries[#entries + 1], from = {entry[1], fields[2], fields[4]}, '(' .. entry[1]
  end
until reply.more or #page < 16
reply.entries = some(entries)
return reply
