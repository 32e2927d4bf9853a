-- Notes that the archive no longer has these deleted tasks.
-- In:     tasks, each {id, created_at}

for _, each in ipairs(args.tasks) do
  if tonumber(call('ZSCORE', KEY.ERASING, each[1])) == each[2] then call('ZREM', KEY.ERASING, each[1]) end
end
