-- Work that goes on at an agent between attempts, such as an A2A task. A step's `remote` is {agent, capability, id,
-- question, edited}. The agent's workers take from its list what to look at (`look|LEASE`) and to cancel (`cancel|…`).

local remotes = lazy(function(remotes)
  local FIRST_LOOK_MS = 15

  function remotes.cancel(remote)
    if call('HEXISTS', KEY.AGENT .. remote.agent, 'registered') == 1 then
      call('ZADD', KEY.REMOTE .. remote.agent, now, string.format('cancel|%.0f|', now) .. remote.id)
    end
  end

  function remotes.abandon(step)
    remotes.cancel(step.remote)
    step.remote = nil
  end

  -- However a step comes to leave its remote work behind, that work is cancelled.
  function remotes.abandon_if_left(task, step)
    local moved = step.agent ~= step.remote.agent or step.capability ~= step.remote.capability
    if moved or FINAL[step.status] or task.state.stopped then remotes.abandon(step) end
  end

  function remotes.watch(step)
    call('ZADD', KEY.REMOTE .. step.agent, now + FIRST_LOOK_MS, 'look|' .. step.lease)
  end

  -- A person's edits answer the agent's question. Where it asked none, they make this other work, which starts anew.
  function remotes.resume(step, edited)
    if step.handover.reason == 'agent' then step.remote.edited = edited elseif edited then remotes.abandon(step) end
  end
end)
