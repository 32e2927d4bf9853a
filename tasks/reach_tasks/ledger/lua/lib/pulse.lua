-- Workers cannot renew their leases while Redis is down, frozen or out of disk. When nobody has written for so long
-- that a healthy lease could have run out, nobody is judged lost until all have had time to renew.

local SILENCE_MS, GRACE_MS = 2500, 2000

-- Gives whether it is too soon to judge.
local function note_pulse()
  local at, grace_until = unpack(call('HMGET', KEY.PULSE, 'at', 'grace_until'))
  if now - (tonumber(at) or 0) > SILENCE_MS and call('EXISTS', KEY.LEASES, KEY.BUSY) > 0 then grace_until = now + GRACE_MS end
  call('HSET', KEY.PULSE, 'at', now, 'grace_until', grace_until or 0)
  return now < (tonumber(grace_until) or 0)
end
