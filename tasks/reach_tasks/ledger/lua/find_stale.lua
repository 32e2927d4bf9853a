-- Which archived tasks have been retried or deleted since they were copied.
-- In:     tasks, each {ended_at, id}
-- Out:    ids
-- Uses: tasks

local ids = {}
for _, each in ipairs(args.tasks) do
  local ended_at, id = unpack(each)
  local task = open_task(id)
  if task and task.state.ended_at ~= ended_at or not task and call('ZSCORE', KEY.ERASING, id) then ids[#ids + 1] = id end
end
return {ids = some(ids)}
