-- What every script starts with: its arguments, Redis's clock, and the write-back at its end.
-- Payloads stay JSON text throughout, because cjson turns [] into {} and rounds large integers.

local call, encode, decode = redis.call, cjson.encode, cjson.decode

local function without_nulls(given)
  for key, value in pairs(given) do
    if value == cjson.null then given[key] = nil elseif type(value) == 'table' then without_nulls(value) end
  end
  return given
end

local args = without_nulls(decode(ARGV[1]))
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local FINAL = {SUCCEEDED = true, FAILED = true, TERMINATED = true, SKIPPED = true}
local LEASE_MS = 3500 -- renewed twice a second; also how long a silent worker counts as present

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

-- Libraries add what must happen once the script's own work is done. The last one added runs first.
local before_reply = {}

local function commit(reply)
  reply = reply or {}
  for index = #before_reply, 1, -1 do before_reply[index](reply) end
  reply.now = now
  return encode(reply)
end
