-- A worker says that it is there, and renews the leases of its attempts.
-- In:     agent, worker, leaving, leases
-- Out:    stale (leases that are no longer anyone's), calling (how many of the rest wait on nested calls)
-- Uses: pulse

note_pulse()
local workers = KEY.WORKERS .. args.agent
if args.leaving then
  call('ZREM', workers, args.worker)
elseif call('ZADD', workers, now + LEASE_MS, args.worker) == 1 then
  call('ZREMRANGEBYSCORE', workers, '-inf', now)
end
local stale, calling = {}, 0
local any_calling = #args.leases > 0 and call('EXISTS', KEY.CALLING .. args.agent) == 1
for _, lease in ipairs(args.leases) do
  local ref = call('HGET', KEY.RUNNING .. args.agent, lease)
  if ref then call('ZADD', KEY.LEASES, 'XX', now + LEASE_MS, ref) else stale[#stale + 1] = lease end
  if any_calling then calling = calling + call('SISMEMBER', KEY.CALLING .. args.agent, lease) end
end
return {stale = some(stale), calling = calling}
