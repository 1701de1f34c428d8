-- Adds to API keys' counts of requests, and returns the fleet's.
--
-- KEYS     a hash of counts by `NAME:allowed` and `NAME:refused`, a sorted set of names by their sum
-- ARGV     how many milliseconds they are kept, and then for each key its name and the two numbers to add
-- returns  each key's two counts

local counts = {}
for at = 2, #ARGV, 3 do
  local allowed = redis.call('HINCRBY', KEYS[1], ARGV[at] .. ':allowed', ARGV[at + 1])
  local refused = redis.call('HINCRBY', KEYS[1], ARGV[at] .. ':refused', ARGV[at + 2])
  redis.call('ZADD', KEYS[2], allowed + refused, ARGV[at])
  counts[#counts + 1] = allowed
  counts[#counts + 1] = refused
end
redis.call('PEXPIRE', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[2], ARGV[1])
return counts
