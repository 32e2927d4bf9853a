-- Numbers the entries of a memo as they first come, from 1.
-- In:     memo, entry, keep_s
-- Out:    place

local key = KEY.REPEATS .. args.memo
call('HSETNX', key, args.entry, call('HLEN', key) + 1)
call('EXPIRE', key, args.keep_s)
return {place = tonumber(call('HGET', key, args.entry))}
