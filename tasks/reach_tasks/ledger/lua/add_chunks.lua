-- Adds chunks to a task's stream, while their attempt is the current one. Safe to repeat.
-- In:     task, step, lease, run (a higher one takes back the attempt's earlier chunks), first (how many of the run come
--         before these), count, overflows (more came than a stream holds), digest; one blob, with a chunk a line
-- Out:    stored (how many of the run), unless the attempt is stale; is_cut
-- Uses: steps

local task = open_task(args.task)
local step = task and open_step(task, args.step)
if not step or step.lease ~= args.lease or task.state.shadow then return end
if (step.stream and step.stream.run or 0) < args.run then streams.reset(task, step) end

local state, lines = task.state, blob(1)
local stream = step.stream or {run = args.run, count = 0, bytes = 0}
step.stream, state.stream_bytes = stream, state.stream_bytes or 0
touch(task, step)

local function charge(bytes)
  stream.bytes, state.stream_bytes = stream.bytes + bytes, state.stream_bytes + bytes
end

if stream.run == args.run and stream.count == args.first and not stream.is_cut then
  local size = #lines - math.max(args.count - 1, 0)
  local fits = state.stream_bytes + size <= MOST_STREAM_BYTES
  if fits and args.count > 0 then
    stream.last = streams.add(task, 'step', step.id, 'chunks', lines)
    stream.first, stream.count = stream.first or stream.last, stream.count + args.count
    stream.at, stream.digest = now, args.digest
    charge(size)
  end
  if args.overflows or not fits then
    stream.is_cut = true
    charge(MOST_STREAM_BYTES - state.stream_bytes) -- so that no other step's chunk follows the gap
    warn(task, step, streams.CUT_WARNING)
  end
end
return {stored = stream.count, is_cut = stream.is_cut}
