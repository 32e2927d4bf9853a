-- Where routes sent the steps of the latest tasks. A step that moved counts for the agent that had it last.
-- In:     indexes, since (a time), most_tasks, most_events (of all tasks together)
-- Out:    routes {a route's place in the fleet: {agent: steps}}

local EVENTS_PER_TASK = 200

local latest = {}
for _, index in ipairs(args.indexes) do
  local entries = call('ZRANGE', KEY.INDEX .. index, '+inf', args.since, 'BYSCORE', 'REV', 'LIMIT', 0, args.most_tasks, 'WITHSCORES')
  for at = 1, #entries, 2 do latest[#latest + 1] = {id = entries[at], at = tonumber(entries[at + 1])} end
end
table.sort(latest, function(one, other) return one.at > other.at end)

local routes, room = {}, args.most_events
for place = 1, math.min(#latest, args.most_tasks) do
  local events, last = call('LRANGE', KEY.EVENTS .. latest[place].id, 0, EVENTS_PER_TASK - 1), {}
  for _, text in ipairs(events) do
    local event = text:find('"type":"routed"', 1, true) and decode(text)
    if event and event.why and event.at >= args.since then last[event.step] = event end
  end
  for _, event in pairs(last) do
    local route = decode(event.why).route
    if route then
      local counts = routes[tostring(route)] or {}
      routes[tostring(route)], counts[event.agent] = counts, (counts[event.agent] or 0) + 1
    end
  end
  room = room - #events
  if room <= 0 then break end
end
return {routes = routes}
