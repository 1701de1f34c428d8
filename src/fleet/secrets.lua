-- Offers a node's secrets, and returns the fleet's: those that were rotated more often, or that were here first.
--
-- KEYS  the secrets
-- ARGV  the node's secrets as JSON, and how often they have been rotated

local kept = redis.call('GET', KEYS[1])
local readable, known = pcall(cjson.decode, kept or '')
if not readable or type(known) ~= 'table' or tonumber(ARGV[2]) > (tonumber(known.rotations) or 0) then kept = ARGV[1] end
redis.call('SET', KEYS[1], kept, 'PX', '2592000000')
return kept
