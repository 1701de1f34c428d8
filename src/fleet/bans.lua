-- Stores the ban records that are newer than the ones here, and announces them.
--
-- KEYS     a hash of records by client, a sorted set of clients by the time to forget them, a stream
-- ARGV     an epoch to use if there is none, the most records to keep, then records as JSON
-- returns  the epoch, the number of the last announcement, and the time in microseconds
--
-- The epoch and that number live in the hash, so that a node can tell when Redis has lost it.

local records, order, feed = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local function whole(number) return string.format('%.0f', number) end

redis.call('HSETNX', records, '#epoch', ARGV[1])

local news = {}
for index = 3, #ARGV do
  local ban = cjson.decode(ARGV[index])
  local readable, known = pcall(cjson.decode, redis.call('HGET', records, ban.client) or '')
  -- The nodes have forgotten a record that has run out, so their next one starts from generation 0.
  if not readable or type(known) ~= 'table' or (known.forget_at or 0) <= now
    or ban.generation > (known.generation or 0)
    or (ban.generation == known.generation and ban.stamp > (known.stamp or 0)) then
    redis.call('HSET', records, ban.client, ARGV[index])
    redis.call('ZADD', order, whole(ban.forget_at), ban.client)
    news[#news + 1] = ARGV[index]
  end
end

local stale = math.max(redis.call('ZCOUNT', order, '-inf', whole(now)), redis.call('ZCARD', order) - ARGV[2])
if stale > 0 then
  local clients = redis.call('ZRANGE', order, 0, math.min(stale, 1000) - 1)
  redis.call('HDEL', records, unpack(clients))
  redis.call('ZREM', order, unpack(clients))
end

local number = redis.call('HINCRBY', records, '#number', #news > 0 and 1 or 0)
if #news > 0 then
  local announcement = '[' .. whole(number) .. ',[' .. table.concat(news, ',') .. ']]'
  redis.call('XADD', feed, 'MAXLEN', '~', 200, '*', 'json', announcement)
  redis.call('PEXPIRE', feed, 60000)
end

local last = tonumber(redis.call('ZRANGE', order, -1, -1, 'WITHSCORES')[2]) or now
local lifetime = whole((math.max(last - now, 0) + 3600e6) / 1000)
redis.call('PEXPIRE', records, lifetime)
redis.call('PEXPIRE', order, lifetime)

return { redis.call('HGET', records, '#epoch'), number, whole(now) }
