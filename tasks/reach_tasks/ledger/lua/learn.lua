-- Stores what was learnt from the oldest observations and drops them, unless another process got there first.
-- In:     seen (how many had been learnt from when these were read), count, lessons {subject: JSON}

if (tonumber(call('HGET', KEY.LESSONS, 'seen')) or 0) ~= args.seen then return end
call('HINCRBY', KEY.LESSONS, 'seen', args.count)
call('LTRIM', KEY.OBSERVATIONS, args.count, -1)
for subject, lesson in pairs(args.lessons) do call('HSET', KEY.LESSONS, subject, lesson) end
