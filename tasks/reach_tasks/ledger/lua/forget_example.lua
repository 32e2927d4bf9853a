-- Erases the request that a task taught the matcher.
-- In:     task
-- Out:    forgotten, if there was one
-- Uses: examples

if forget_example(args.task) then return {forgotten = true} end
