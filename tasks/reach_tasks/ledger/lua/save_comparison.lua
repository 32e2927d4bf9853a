-- Stores a comparison and the changes to its open pairs, unless another process got there first.
-- In:     id, version (as it was read), document, changed {copy: JSON}, closed (copies), kept_s, most (that are listed)
-- Out:    recorded

local key = KEY.COMPARISON .. args.id
if (tonumber(call('HGET', key, 'version')) or 0) ~= args.version then return end
call('HSET', key, 'version', args.version + 1, 'document', args.document)
for copy, pair in pairs(args.changed) do call('HSET', KEY.PAIRS .. args.id, copy, pair) end
for _, copy in ipairs(args.closed) do call('HDEL', KEY.PAIRS .. args.id, copy) end
call('EXPIRE', key, args.kept_s)
call('ZADD', KEY.COMPARISONS, 'NX', now, args.id)
for _, id in ipairs(call('ZRANGE', KEY.COMPARISONS, 0, -args.most - 1)) do call('ZREM', KEY.COMPARISONS, id) end
return {recorded = true}
