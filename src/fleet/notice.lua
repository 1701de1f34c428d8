-- Adds a notice to a stream that is bounded in length and expires when the fleet falls quiet.
--
-- KEYS  the stream
-- ARGV  the notice as JSON, about how many to keep, the stream's lifetime in milliseconds

local id = redis.call('XADD', KEYS[1], 'MAXLEN', '~', ARGV[2], '*', 'json', ARGV[1])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
return id
