-- Erases a finished task.
-- In:     task
-- Out:    behind; or state, if the task is unfinished and stays
-- Uses: erasing

local task = open_live_task(args.task)
if not task then return {gone = true} end
if not FINAL[task.state.status] then return {state = task.state} end
erase(task)
