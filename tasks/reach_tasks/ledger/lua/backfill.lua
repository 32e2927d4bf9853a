-- Turns archiving on, and puts some of the tasks that had finished by then in the outbox.
-- Out:    more
-- Uses: retention

local is_done, place, cursor = unpack(call('HMGET', KEY.ARCHIVE, 'backfilled', 'index', 'cursor'))
if is_done then return end
place = tonumber(place) or 1
local page = call('ZSCAN', KEY.INDEX .. FINAL_OF_TASKS[place], cursor or 0, 'COUNT', 200)
call('HSET', KEY.ARCHIVE, 'on', 1, 'index', page[1] == '0' and place + 1 or place, 'cursor', page[1])
for index = 1, #page[2], 2 do
  local task = open_task(page[2][index])
  if task then
    local left_ms = call('PTTL', task.key)
    if left_ms >= 0 then set_expiry(task, left_ms) end
    call('ZADD', KEY.OUTBOX, task.state.ended_at, task.id)
  end
end
if page[1] == '0' and place == #FINAL_OF_TASKS then call('HSET', KEY.ARCHIVE, 'backfilled', 1) else return {more = true} end
