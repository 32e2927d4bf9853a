-- A worker says which version of a Python agent's class it runs.
-- In:     agent, version, is_live (else it is still loading), has_card (it has just stored its card)
-- Out:    newest (of those that are live), newest_is_away (a newer one has no live worker),
--         others (whether any other is live), carded (whose card is stored)
-- Uses: versions

local MOST_KEPT = 100

local known = KEY.VERSIONS .. args.agent
if not call('ZSCORE', known, args.version) then
  call('ZADD', known, math.max(now, (tonumber(call('ZRANGE', known, -1, -1, 'WITHSCORES')[2]) or 0) + 1), args.version)
  for _, version in ipairs(call('ZRANGE', known, 0, -MOST_KEPT - 1)) do
    if not call('ZSCORE', KEY.LIVE_VERSIONS .. args.agent, version) then call('ZREM', known, version) end
  end
end
if args.is_live then call('ZADD', KEY.LIVE_VERSIONS .. args.agent, now + LEASE_MS, args.version) end
if args.has_card then call('HSET', KEY.AGENT .. args.agent, 'carded_version', args.version) end
local live, newest_is_away = live_versions(args.agent)
return {
  newest = live[1], newest_is_away = newest_is_away, others = #live > 1 or (#live == 1 and live[1] ~= args.version),
  carded = call('HGET', KEY.AGENT .. args.agent, 'carded_version') or nil,
}
