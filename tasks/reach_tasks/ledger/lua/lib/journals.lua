-- Uses: tasks
-- What a step keeps from one attempt to the next. Each of its `journals` is numbered fields of the task's hash, and each
-- entry is one member of a JSON object. A journal is for one agent and one set of params, except that of signals: a
-- signal that has been taken cannot be sent again, so it stays with the step wherever that goes.

local function journal_name(step, kind)
  return kind == 'signals' and kind or table.concat({kind, step.agent, step.capability, step.edits or 0}, '|')
end

local function open_journal(step, kind)
  local name = journal_name(step, kind)
  step.journals = step.journals or {}
  step.journals[name] = step.journals[name] or {count = 0, bytes = 0}
  return step.journals[name], 'journal:' .. step.id .. '|' .. name .. '|'
end

local function add_entry(task, step, kind, member, bytes)
  local journal, prefix = open_journal(step, kind)
  journal.count, journal.bytes = journal.count + 1, journal.bytes + bytes
  put(task, prefix .. journal.count, member)
end

-- Where the entries are that the step's next attempt is given: for each kind, the fields' prefix and their number.
local function journal_fields(step)
  local found = {}
  for _, kind in ipairs({'checkpoints', 'waits', 'signals'}) do
    if step.journals[journal_name(step, kind)] then
      local journal, prefix = open_journal(step, kind)
      found[kind] = {prefix, journal.count}
    end
  end
  return found
end
