-- Replaces the fleet, unless someone else has changed it since it was read.
-- In:     revision (that was read), document, applied, entry (author and diff), limits {agent: {field: value}},
--         removed (agents), at_most_once, handover_expires_ms, handover_notifies, kept_documents,
--         schedules {name: timing}, tenants (names and limits in turn, if any has changed), quotas {name: limits}, removed_quotas
-- Out:    revision, or nothing if the fleet had changed

local LIMITS = {'registered', 'max_concurrency', 'interval_ms', 'open_ms', 'max_probes', 'quota', 'declared'}

local function set(key, field, value)
  if value then call('HSET', key, field, value) else call('HDEL', key, field) end
end

if args.revision ~= (tonumber(call('HGET', KEY.FLEET, 'revision')) or 0) then return {} end
local revision = args.revision + 1
call('HSET', KEY.FLEET, 'revision', revision, 'document', args.document)
set(KEY.FLEET, 'handover_expires_ms', args.handover_expires_ms)
set(KEY.FLEET, 'handover_notifies', args.handover_notifies)
call('HSET', KEY.REVISIONS, revision, '{"at":' .. now .. ',' .. args.entry:sub(2))
call('HSET', KEY.DOCUMENTS, revision, args.document)
call('HDEL', KEY.DOCUMENTS, revision - args.kept_documents)
call('HDEL', KEY.REVISIONS, revision - args.kept_documents)
call('DEL', KEY.AT_MOST_ONCE)
call_in_parts('SADD', KEY.AT_MOST_ONCE, args.at_most_once)
for id, limits in pairs(args.limits) do
  for _, field in ipairs(LIMITS) do set(KEY.AGENT .. id, field, limits[field]) end
  if not limits.interval_ms or limits.rate_changed then set(KEY.AGENT .. id, 'next_call_at', nil) end
  if limits.stops_heartbeats then set(KEY.AGENT .. id, 'alive_until', nil) end
end
for _, id in ipairs(args.removed) do
  call('HDEL', KEY.AGENT .. id, 'paused', 'alive_until', 'own_endpoint', 'failures', 'opened_at', 'probes', 'success_rate', unpack(LIMITS))
  call('DEL', KEY.COUNTS .. id, KEY.RECENT .. id, KEY.REMOTE .. id)
end
if args.tenants then
  call('UNLINK', KEY.TENANTS)
  call_in_parts('HSET', KEY.TENANTS, args.tenants)
end
for name, limits in pairs(args.quotas) do call('HSET', KEY.QUOTA .. name, 'limits', limits) end
for _, name in ipairs(args.removed_quotas) do call('DEL', KEY.QUOTA .. name, KEY.AGENT .. 'quota:' .. name, KEY.RECENT .. 'quota:' .. name) end
local records = call('HGETALL', KEY.SCHEDULES)
for index = 1, #records, 2 do
  local name, record = records[index], decode(records[index + 1])
  if record.timing ~= args.schedules[name] then
    record.timing, record.after = args.schedules[name], now
    set(KEY.SCHEDULES, name, record.timing and encode(record))
  end
end
for name, timing in pairs(args.schedules) do call('HSETNX', KEY.SCHEDULES, name, encode({timing = timing, after = now})) end
return {revision = revision}
