-- Uses: tasks
-- What a step keeps from one attempt to the next. Each of its `journals` is numbered fields of the task's hash, and each
-- entry is one member of a JSON object. A journal is for one agent and one set of params, except that of signals: a
-- signal that has been taken cannot be sent again, so it stays with the step wherever that goes.

local journals = lazy(function(journals)
  function journals.name(step, kind)
    return kind == 'signals' and kind or table.concat({kind, step.agent, step.capability, step.edits or 0}, '|')
  end

  function journals.open(step, kind)
    local name = journals.name(step, kind)
    step.journals = step.journals or {}
    step.journals[name] = step.journals[name] or {count = 0, bytes = 0}
    return step.journals[name], 'journal:' .. step.id .. '|' .. name .. '|'
  end

  function journals.add(task, step, kind, member, bytes)
    local journal, prefix = journals.open(step, kind)
    journal.count, journal.bytes = journal.count + 1, journal.bytes + bytes
    put(task, prefix .. journal.count, member)
  end

  -- Where the entries are that the step's next attempt is given: for each kind, the fields' prefix and their number.
  function journals.fields(step)
    local found = {}
    for _, kind in ipairs({'checkpoints', 'waits', 'signals'}) do
      if step.journals[journals.name(step, kind)] then
        local journal, prefix = journals.open(step, kind)
        found[kind] = {prefix, journal.count}
      end
    end
    return found
  end
end)
