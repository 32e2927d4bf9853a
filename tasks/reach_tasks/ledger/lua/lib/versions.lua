-- The versions of a Python agent's class that run side by side.

-- Those with a live worker, newest first, and whether a newer one has none.
local function live_versions(agent_id)
  local live, seen_at = call('ZRANGE', KEY.LIVE_VERSIONS .. agent_id, now, '+inf', 'BYSCORE'), {}
  for _, version in ipairs(live) do seen_at[version] = tonumber(call('ZSCORE', KEY.VERSIONS .. agent_id, version)) or 0 end
  table.sort(live, function(one, other) return seen_at[one] > seen_at[other] end)
  return live, #live > 0 and call('ZRANGE', KEY.VERSIONS .. agent_id, -1, -1)[1] ~= live[1]
end
