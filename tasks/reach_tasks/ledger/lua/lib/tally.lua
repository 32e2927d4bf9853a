-- Uses: agents
-- How an agent's attempts went in the last 15 minutes, whoever was to blame.

local TALLY_SLOT_MS, TALLY_SLOTS = 30000, 30
local LONG_STREAK = 10 -- so many successes or failures in a row outweigh what came before
local tally_slot = math.floor(now / TALLY_SLOT_MS)
local tally_slot_text = tostring(tally_slot)

-- Successes and failures. Slots that are too old are dropped on the way.
local function tally_of(agent)
  local fields, sums = call('HGETALL', KEY.TALLY .. agent.id), {['+'] = 0, ['-'] = 0}
  for index = 1, #fields, 2 do
    local sign, slot = fields[index]:sub(1, 1), tonumber(fields[index]:sub(2))
    if slot > tally_slot - TALLY_SLOTS then
      sums[sign] = sums[sign] + fields[index + 1]
    else
      call('HDEL', KEY.TALLY .. agent.id, fields[index])
    end
  end
  return sums['+'], sums['-']
end

local function add_to_tally(agent, succeeded)
  add_later(KEY.TALLY .. agent.id, (succeeded and '+' or '-') .. tally_slot_text, 1, function(key)
    tally_of(agent)
    call('PEXPIRE', key, TALLY_SLOT_MS * (TALLY_SLOTS + 1))
  end)
  local sign = succeeded and 1 or -1 -- failures in a row count down from zero
  set_agent(agent, 'streak', sign * math.min(math.max(sign * (agent.streak or 0), 0) + 1, LONG_STREAK))
end
