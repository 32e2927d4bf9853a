-- Uses: parking
-- A step's way to the workers: past its limits (parking.lua), and then in its tenant's turn (fair_queues.lua).

local function enqueue(task, step, agent, message)
  tenants.count(task, 'waiting', 1)
  if may_be_limited(task) then parking.add(task, step, agent, message) else add_to_backlog(task, step, agent, message) end
  agent.is_busy = agent.is_busy or call('SADD', KEY.BUSY, agent.id)
end

-- Sends on whatever this run has made room for. One agent's turn under a quota frees the next.
local function release_freed()
  for limit in pairs(changed_limits) do
    changed_limits[limit] = nil
    parking.release(limit)
  end
  repeat
    local freed = {}
    for _, agent in pairs(agents) do freed[#freed + 1] = agent.freed and agent or nil end
    for _, agent in ipairs(freed) do
      release_held(agent, -1, 3, release_of_resident)
      if agent.shared then fair.release(agent) end
      agent.freed = nil
    end
  until #freed == 0
end

table.insert(before_reply, release_freed)
