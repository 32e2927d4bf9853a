-- What every script starts with: its arguments, Redis's clock, and the write-back at its end.
-- Payloads stay JSON text throughout, because cjson turns [] into {} and rounds large integers.

local call, encode, decode = redis.call, cjson.encode, cjson.decode

local function without_nulls(given)
  for key, value in pairs(given) do
    if value == cjson.null then given[key] = nil elseif type(value) == 'table' then without_nulls(value) end
  end
  return given
end

local args, first_blob -- of the call that is being served
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Nil for an empty list, which cjson would send as an object.
local function some(list)
  return next(list) and list or nil
end

-- A command with more words than `unpack` can spread.
local function call_in_parts(command, key, words)
  for first = 1, #words, 4000 do
    call(command, key, unpack(words, first, math.min(first + 3999, #words)))
  end
end

local function split_ref(ref)
  return ref:match('^(.-)|(.*)$')
end

-- Redis builds every function of a script anew for each run, which takes longer than the work of a plain task.
-- So a library that only some tasks need is a table, which `define` fills when something first looks into it.
local unloaded = {}

local function load_library(library)
  local define = unloaded[library]
  unloaded[library] = nil
  if define then define(library) end
end

local LAZY = {__index = function(library, name)
  load_library(library)
  return rawget(library, name)
end}

local function lazy(define)
  local library = setmetatable({}, LAZY)
  unloaded[library] = define
  return library
end

-- Libraries add what must happen once the script's own work is done. The last in the list runs first.
local before_reply = {}

-- Counts that nothing reads in the same run are added up, and written once. `on_new` is for a key with a new field.
local counters = {}

local function add_later(key, field, amount, on_new)
  counters[key] = counters[key] or {sums = {}, on_new = on_new}
  counters[key].sums[field] = (counters[key].sums[field] or 0) + amount
end

table.insert(before_reply, function()
  for key, counter in pairs(counters) do
    for field, sum in pairs(counter.sums) do
      if call('HINCRBY', key, field, sum) == sum and counter.on_new then counter.on_new(key) end
    end
  end
end)

-- The nth of the raw strings that came with this call. They never pass through cjson.
local function blob(number)
  return ARGV[first_blob + number]
end

-- One run of a script may serve several calls, which then share their reads and their write-back.
-- ARGV has, for each call: its arguments as JSON, how many blobs it has, and those blobs.
local function serve(body)
  local replies, at = {}, 1
  while ARGV[at] do
    args, first_blob = decode(ARGV[at]), at + 1
    if ARGV[at]:find('null', 1, true) then without_nulls(args) end
    at = first_blob + tonumber(ARGV[first_blob]) + 1
    if #replies == 0 and not ARGV[at] then
      replies[1] = body() or {}
    else
      local worked, reply = pcall(body)
      replies[#replies + 1] = worked and (reply or {}) or {failed = type(reply) == 'table' and reply.err or tostring(reply)}
    end
  end
  while before_reply[1] do table.remove(before_reply)(replies[#replies]) end
  for index, reply in ipairs(replies) do
    reply.now = now
    replies[index] = encode(reply)
  end
  return replies
end

-- The bytes that this call brought.
local function size_of_call()
  local size = #ARGV[first_blob - 1]
  for number = 1, tonumber(ARGV[first_blob]) do size = size + #blob(number) end
  return size
end
