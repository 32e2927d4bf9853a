-- Which archived tasks must stay past their time, because Redis still has them or their caller.
-- In:     tasks, each {id, its caller's id or ''}; again_ms (for those with no end in sight)
-- Out:    until, by id

local found = {}
for _, each in ipairs(args.tasks) do
  for _, id in ipairs(each) do
    if call('EXISTS', KEY.TASK .. id) == 1 then
      found[each[1]] = math.max(tonumber(call('ZSCORE', KEY.LEAVING, id)) or now + args.again_ms, now + 1000)
    end
  end
end
return {['until'] = found}
