-- Records the first rating of a task.
-- In:     task, rating, by, observations
-- Out:    rating (the one that counts), and `recorded` if it is this one
-- Events: feedback
-- Uses: tasks

local task = open_task(args.task)
if not task then return {gone = true} end
if task.state.rating then return {rating = task.state.rating} end
task.state.rating = args.rating
emit(task, nil, {type = 'feedback', rating = args.rating, by = args.by})
call_in_parts('RPUSH', KEY.OBSERVATIONS, args.observations)
return {rating = args.rating, recorded = true}
