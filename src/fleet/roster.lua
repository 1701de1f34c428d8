-- Announces a node, and returns every node's last announcement.
--
-- KEYS     a hash of `[time, announcement]` by node
-- ARGV     the node's id, its announcement as JSON, and for how many microseconds one is kept
-- returns  the time, and then each node's id and entry

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local function whole(number) return string.format('%.0f', number) end

redis.call('HSET', KEYS[1], ARGV[1], '[' .. whole(now) .. ',' .. ARGV[2] .. ']')
redis.call('PEXPIRE', KEYS[1], whole(ARGV[3] / 1000))

local entries, cursor = {}, '0'
repeat
  local page = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', 1000)
  cursor = page[1]
  for at = 1, #page[2], 2 do
    local id, entry = page[2][at], page[2][at + 1]
    if math.abs(now - (tonumber(entry:match('^%[(%d+)')) or 0)) > tonumber(ARGV[3]) then
      redis.call('HDEL', KEYS[1], id)
    else
      entries[#entries + 1] = id
      entries[#entries + 1] = entry
    end
  end
until cursor == '0'
return { whole(now), entries }
