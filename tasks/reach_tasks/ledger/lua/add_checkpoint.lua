-- Adds a checkpoint to a step's journal, while its attempt is the current one. Safe to repeat.
-- In:     task, step, lease, name, member (its entry), replayed (names that the attempt has not yet told of), blobs
-- Out:    recorded; or refused: `stale` or `full`
-- Events: checkpoint
-- Uses: steps, journals, payloads

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or step.lease ~= args.lease then return {refused = 'stale'} end
local journal, prefix = journals.open(step, 'checkpoints')
local bytes = unpacked_size(args.member)

-- This field has the last attempt that used the checkpoint.
local function mark_of(name)
  return prefix .. '@' .. name
end

if get(task, mark_of(args.name)) then return {existing = true} end
if journal.count >= MOST_CHECKPOINTS or journal.bytes + bytes > MOST_JOURNAL_BYTES then return {refused = 'full'} end

-- `owed` is how many of those that the attempt `before` used have not been replayed by this one.
if journal.attempt ~= step.attempts then
  journal.before, journal.owed, journal.attempt, journal.used = journal.attempt, journal.used or 0, step.attempts, 0
end
for _, name in ipairs(args.replayed) do
  local last = tonumber(get(task, mark_of(name)))
  if last and last ~= step.attempts then
    put(task, mark_of(name), step.attempts)
    journal.used, journal.owed = journal.used + 1, journal.owed - (last == journal.before and 1 or 0)
  end
end
store_blobs(task)
journals.add(task, step, 'checkpoints', args.member, bytes)
put(task, mark_of(args.name), step.attempts)
journal.used = journal.used + 1
step.checkpoints, step.resumes_at, step.advanced_in = journal.count, step.agent, journal.owed == 0 and step.attempts or nil
touch(task, step)
emit(task, step, {type = 'checkpoint', attempt = step.attempts, name = args.name})
return {recorded = true}
