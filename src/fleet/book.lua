-- Offers a node's book of orders, and returns the fleet's. Of two records with one name the greater stamp wins.
--
-- KEYS  a hash of records by name. The field '' changes whenever a record does.
-- ARGV  a new value for that field, the most records to keep, and the node's records as JSON

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local kept, count, last = {}, 0, 0

-- By HSCAN, which the documented ACL user may run.
local function all_fields()
  local fields, cursor = {}, '0'
  repeat
    local page = redis.call('HSCAN', KEYS[1], cursor, 'COUNT', 1000)
    cursor = page[1]
    for _, item in ipairs(page[2]) do fields[#fields + 1] = item end
  until cursor == '0'
  return fields
end

local fields = all_fields()
for at = 1, #fields, 2 do
  local readable, record = pcall(cjson.decode, fields[at + 1])
  if readable and type(record) == 'table' and (tonumber(record.forget_at) or 0) > now then
    kept[fields[at]], count, last = tonumber(record.stamp) or 0, count + 1, math.max(last, record.forget_at)
  elseif fields[at] ~= '' then
    redis.call('HDEL', KEYS[1], fields[at])
  end
end

for at = 3, #ARGV do
  local record = cjson.decode(ARGV[at])
  local known = kept[record.name]
  if record.forget_at > now and (known and record.stamp > known or not known and count < tonumber(ARGV[2])) then
    redis.call('HSET', KEYS[1], record.name, ARGV[at], '', ARGV[1])
    count, last = count + (known and 0 or 1), math.max(last, record.forget_at)
  end
end

redis.call('PEXPIRE', KEYS[1], string.format('%d', math.max(0, math.ceil((last - now) / 1000))))
return all_fields()
