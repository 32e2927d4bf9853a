-- Lends a worker the remote work of its agent that is due. What it does not finish comes due again.
-- In:     agent, most, loan_ms
-- Out:    entries, next_at (when the next one is due)

local key = KEY.REMOTE .. args.agent
local entries = call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, args.most)
for _, entry in ipairs(entries) do call('ZADD', key, now + args.loan_ms, entry) end
return {entries = some(entries), next_at = tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])}
