-- Removes a large task whose time is up, without making Redis wait for its memory to be freed.
-- In:     task
-- Uses: retention

local task = open_task(args.task)
local left_ms = task and call('PTTL', task.key) or -1
if left_ms > UNLINK_GRACE_MS then return end -- it has been retried, and has ended again
call('ZREM', KEY.DUE, 'expiry|' .. args.task)
if left_ms >= 0 then call('UNLINK', unpack(keys_of(task))) end
