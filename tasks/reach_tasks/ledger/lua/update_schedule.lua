-- Replaces a schedule's record, unless it has changed since it was read.
-- In:     name, read, text
-- Out:    `recorded` if it was replaced

if call('HGET', KEY.SCHEDULES, args.name) ~= args.read then return end
call('HSET', KEY.SCHEDULES, args.name, args.text)
return {recorded = true}
