-- Takes tasks out of the outbox, unless they have changed since they were copied.
-- In:     tasks, each {id, created_at, edition, when it expires from the archive}, or {id} if it needed no copy
-- Uses: tasks

if #args.tasks > 0 then call('HSET', KEY.ARCHIVE, 'copied_at', string.format('%.0f', now)) end
for _, each in ipairs(args.tasks) do
  local id, created_at, edition, expires_at = unpack(each)
  local task = open_task(id)
  if not task or not FINAL[task.state.status] then
    call('ZREM', KEY.OUTBOX, id)
  elseif task.state.created_at == created_at and (task.state.edition or 0) == edition then
    call('ZREM', KEY.OUTBOX, id)
    call('HSET', task.key, 'archived_until', string.format('%.0f', expires_at))
  end
end
