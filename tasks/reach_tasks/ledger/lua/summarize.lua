-- Puts a summary in the place of the turns that it covers, if they are still the session's oldest.
-- In:     session, turns, summary
-- Uses: sessions

local key = KEY.SESSION .. args.session
local session = sessions.read(call('GET', key))
local function are_oldest()
  for index, turn in ipairs(args.turns) do
    if session.older[index] ~= turn then return false end
  end
  return true
end

if are_oldest() then
  session.older = {unpack(session.older, #args.turns + 1)}
  session.summary, session.dropped = args.summary, session.dropped - #args.turns
  call('SET', key, sessions.text(session), 'KEEPTTL')
end
if next(session.older or {}) then call('ZADD', KEY.DUE, now, 'summary|' .. args.session) end
