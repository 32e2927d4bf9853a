-- Stores blobs ahead of a change that has too many to bring with it.
-- In:     task, blobs, roots
-- Uses: blobs

local task = open_task(args.task)
if task and not FINAL[task.state.status] then store_blobs(task) end
