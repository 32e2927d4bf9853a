-- Uses: parking
-- A step's way to the workers: past its limits (parking.lua), and then in its tenant's turn (fair_queues.lua).

local function enqueue(task, step, agent, message)
  tenants.count(task, 'waiting', 1)
  parking.add(task, step, agent, message)
  agent.is_busy = agent.is_busy or call('SADD', KEY.BUSY, agent.id)
end

-- Sends on whatever this run has made room for. One agent's turn under a quota frees the next.
local function release_freed()
  for limit in pairs(reservations.changed) do
    reservations.changed[limit] = nil
    parking.release(limit)
  end
  repeat
    local freed = {}
    for _, agent in pairs(agents) do freed[#freed + 1] = agent.freed and agent or nil end
    for _, agent in ipairs(freed) do
      fair.release(agent)
      agent.freed = nil
    end
  until #freed == 0
end

table.insert(before_reply, release_freed)
