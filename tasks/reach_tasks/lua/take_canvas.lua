-- Lends out the producers' canvases that wait for a task, so that a worker and the sweeper do not both carry them on.
-- In:     task
-- Out:    canvas; or `lent` while another process has it
-- Uses: tasks

local LOAN_MS = 5000

local task = open_task(args.task)
if not task then return end
if (task.state.canvas_lent_until or 0) > now then return {lent = true} end
local canvas = get(task, 'celery')
if canvas then task.state.canvas_lent_until, task.touched = now + LOAN_MS, true end
return {canvas = canvas}
