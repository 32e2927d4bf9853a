-- Uses: dispatch, turns, payloads
-- The orders that only some steps get: to fan out, repeat, wait, try again or go elsewhere. See orders.lua.

local ORDERS = lazy(function(ORDERS)
  -- A large for_each is made in pieces: until all its items are `made`, it comes back for the next order.
  function ORDERS.expand(task, step, order, event)
    move(task, step, 'RUNNING')
    if not step.size then
      step.size, step.open, step.most_bytes = order.size, order.size, order.most_bytes
      task.state.fanned_out = (task.state.fanned_out or 0) + order.fans_out
      event.type, event.size = 'expanded', step.size
      emit(task, step, event)
    end
    create_steps(task, order.children)
    local made = (step.made or 0) + #order.children
    if order.items then put(task, 'items:' .. step.id, order.items) end
    if step.made and made == step.size then drop(task, 'items:' .. step.id) end
    step.made = made < step.size and made or nil
    if step.size == 0 or step.made then make_ready(task, step) end
  end

  function ORDERS.next_round(task, step, order, event)
    move(task, step, 'RUNNING')
    step.is_loop, step.size, step.open, step.earlier_attempts = true, (step.size or 0) + 1, 1, step.attempts
    task.state.fanned_out = (task.state.fanned_out or 0) + order.fans_out
    event.type, event.round = 'round', step.size
    emit(task, step, event)
    order.round.upstream_of = step.upstream_of
    create_steps(task, {order.round})
  end

  function ORDERS.replan(task, step, order, event)
    move(task, step, 'SUCCEEDED')
    event.type, event.why = 'planned', order.why
    emit(task, step, event)
    task.changed[step.id] = nil
    call('HDEL', task.key, 'step:' .. step.id)
    put(task, 'given', get(task, 'given') or get(task, 'params:')) -- as they were submitted, for a rerun
    for field, value in pairs(order.fields) do put(task, field, value) end
    local state = task.state
    state.plan, state.open, state.planning, state.workflow = order.digest, #order.children, nil, #order.children > 1 or nil
    create_steps(task, order.children)
  end

  function ORDERS.hand_over(task, step, order, event)
    put(task, 'shown:' .. step.id, order.shown)
    hand_over(task, step, order.reason, order.note, event)
  end

  local function back_off(task, step, due)
    move(task, step, 'RETRYING', due)
    call('ZADD', KEY.BACKING_OFF .. step.agent, step.not_before, ref_of(task, step))
  end

  function ORDERS.wait(task, step, order)
    step.not_before = math.max(step.not_before or 0, now + order.for_ms)
    back_off(task, step, now + order.for_ms)
  end

  function ORDERS.retry(task, step, order, event)
    step.not_before, step.queued_at = now + order.delay_ms, now + order.delay_ms
    back_off(task, step, order.look_now and now or step.not_before + order.grace_ms)
    event.type, event.delay_ms = 'retrying', order.delay_ms
    emit(task, step, event)
  end

  function ORDERS.reroute(task, step, order, event)
    if order.shown then put(task, 'shown:' .. step.id, order.shown) end
    if order.is_edited then step.edits, step.checkpoints = (step.edits or 0) + 1, nil end
    make_ready(task, step)
    event.type = event.type or 'rerouting'
    emit(task, step, event)
  end

  function ORDERS.forward(task, step, order, event)
    put(task, 'shown:' .. step.id, order.shown)
    make_ready(task, step)
    event.type, event.capability = 'forwarded', order.capability
    emit(task, step, event)
    if step.stream and not streams.keep_chunks(task, step) then streams.reset(task, step) end
    step.edits = (step.edits or 0) + 1 -- so that even this same agent would start afresh
    step.journals, step.checkpoints, step.resumes_at, step.waits_ended, step.wait_bytes = nil, nil, nil, nil, nil
    step.agent, step.capability, step.agent_version, step.throttles, step.front, step.waiting_since = nil, nil, nil, nil, nil, nil
  end

  function ORDERS.defer(task, step, order)
    call('ZREM', KEY.LEASES, ref_of(task, step))
    step.place, task.state.running = 'deferred', task.state.running - 1
    mark(task, step, 'WAITING', step.started_at + order.timeout_ms)
    if step.remote then remotes.watch(step) end
    emit(task, step, {type = 'deferred', attempt = step.attempts})
  end

  ORDERS.suspend = waits.suspend
end)
