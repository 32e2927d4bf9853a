-- Turns archiving off, and gives some finished tasks back an expiry of their own.
-- Out:    more
-- Uses: retention

call('UNLINK', KEY.ARCHIVE, KEY.OUTBOX, KEY.ERASING)
local page = call('ZRANGE', KEY.LEAVING, 0, 199, 'WITHSCORES')
for index = 1, #page, 2 do
  local task = open_task(page[index])
  call('ZREM', KEY.LEAVING, page[index])
  if task then set_expiry(task, math.max(page[index + 1] - now, 1)) end
end
return {more = #page > 0 or nil}
