-- Takes, keeps or gives up a lock. Returns 1 unless another node has it.
--
-- KEYS  the lock
-- ARGV  the node's id, and the milliseconds for which it holds the lock, or 0 to give it up

local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return 1
