-- Charges a batch of requests, each from all of its budgets or from none. The arithmetic is that of
-- engine/meter.rs, and one test suite holds the two together.
--
-- KEYS     one budget for each ask
-- ARGV[1]  the asks, packed as ASK: whether it ends a request, mode, algorithm, calendar months,
--          count, period, capacity, tokens, and for a refund the time of the charge
-- returns  the time, then for each ask, packed as ANSWER: allowed, remaining, wait, hold
--
-- Times are microseconds. A budget is a string of big-endian doubles: used, at and capacity for a
-- bucket; start, count and previous for a window; one stamp for each hit for a log.

local ASK, ANSWER = '>BBBBddddd', '>Bddd'
local ENFORCE, DRY_RUN, FORCE, REFUND = 0, 1, 2, 3
local TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW, SLIDING_WINDOW, SLIDING_LOG = 0, 1, 2, 3, 4
local SLACK = 1e-12
local floor, ceil, max, min = math.floor, math.ceil, math.max, math.min

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

-- When a month begins in UTC, counting from January 1970. Here a year starts in March, so a leap day is its last.
local function month_start(month)
  local year, from_march = 1969 + floor((month + 10) / 12), (month + 10) % 12
  local days = year * 365 + floor(year / 4) - floor(year / 100) + floor(year / 400) + floor((153 * from_march + 2) / 5)
  return (days - 719468) * 86400e6
end

-- The start and the length of the window that holds the present.
local function present_window(ask)
  if ask.months == 0 then return now - now % ask.period, ask.period end
  local month = floor(now / 2629746e6) + 1
  while month_start(month) > now do month = month - 1 end
  month = month - month % ask.months
  return month_start(month), month_start(month + ask.months) - month_start(month)
end

local function hit(log, index)
  return (struct.unpack('>d', log.hits, index * 8 - 7))
end

-- How many of a log's hits are at or before `stamp`.
local function hits_until(log, stamp)
  local low, high = 0, #log.hits / 8
  while low < high do
    local middle = floor((low + high + 1) / 2)
    if hit(log, middle) <= stamp then low = middle else high = middle - 1 end
  end
  return low
end

-- Reads a budget and forgets what has run out. Anything that is not ours counts as unspent.
local function load(key, ask)
  local stored = redis.pcall('GET', key)
  if type(stored) == 'table' and not string.find(stored.err, 'WRONGTYPE') then error(stored) end
  if type(stored) ~= 'string' then stored = '' end
  if ask.algorithm == SLIDING_LOG then
    local log = { hits = #stored % 8 == 0 and stored or '' }
    -- Stamps from the future, left by a primary with a fast clock, count from now.
    local past = hits_until(log, now)
    local future = string.rep(struct.pack('>d', now), #log.hits / 8 - past)
    log.hits = string.sub(log.hits, hits_until(log, now - ask.period) * 8 + 1, past * 8) .. future
    log.changed = #future > 0
    return log
  end
  local a, b, c = 0, 0, 0
  if #stored == 24 then a, b, c = struct.unpack('>ddd', stored) end
  if ask.algorithm <= LEAKY_BUCKET then
    -- Debt is carried, but not the part that only a smaller burst has made.
    if c > ask.capacity then a = min(a, ask.capacity) end
    -- A stamp from the future, left by a primary with a fast clock, is written over at once.
    return { used = max(a - max(now - b, 0) * ask.count / ask.period, 0), changed = b > now }
  end
  local window = { count = b, previous = c }
  window.start, window.length = present_window(ask)
  -- A window of months that is aligned to the epoch, and still open, hands its count to the calendar's.
  if ask.months > 0 and a == now - now % ask.period then
    window.changed = true
    return window
  end
  if a < window.start then
    window.count, window.previous = 0, a + ask.period >= window.start and b or 0
  end
  window.changed = a > now
  return window
end

local function used(budget, ask)
  if budget.hits then return #budget.hits / 8 end
  if budget.used then return budget.used end
  if ask.algorithm == FIXED_WINDOW then return budget.count end
  return budget.previous * (ask.period - (now - budget.start)) / ask.period + budget.count
end

-- The time until `tokens` are free.
local function wait_for(budget, ask, tokens)
  local spare = max(ask.capacity - tokens, 0)
  local target = spare + ask.capacity * SLACK / 2
  if used(budget, ask) <= target then return 0 end
  if budget.hits then return hit(budget, #budget.hits / 8 - spare) + ask.period - now end
  if budget.used then return ceil((budget.used - target) * ask.period / ask.count) end
  local from_start = budget.length
  if ask.algorithm == SLIDING_WINDOW and budget.count <= target then
    from_start = ask.period * (1 - (target - budget.count) / budget.previous)
  elseif ask.algorithm == SLIDING_WINDOW then
    from_start = ask.period * (2 - target / budget.count)
  end
  return max(budget.start + ceil(from_start) - now, 0)
end

local function spend(budget, ask)
  if budget.hits then
    budget.hits = budget.hits .. string.rep(struct.pack('>d', now), ask.tokens)
  elseif budget.used then
    budget.used = budget.used + ask.tokens
  else
    budget.count = budget.count + ask.tokens
  end
  budget.changed = true
end

local function refund(budget, ask)
  if budget.used then
    budget.used = max(budget.used - ask.tokens, 0)
  elseif budget.hits then
    if ask.at + ask.period <= now then return end
    local before = hits_until(budget, ask.at - 1)
    budget.hits = string.sub(budget.hits, 1, before * 8) .. string.sub(budget.hits, (before + ask.tokens) * 8 + 1)
  elseif ask.at >= budget.start then
    budget.count = max(budget.count - ask.tokens, 0)
  elseif ask.at + ask.period >= budget.start then
    budget.previous = max(budget.previous - ask.tokens, 0)
  end
  budget.changed = true
end

local answers = { struct.pack('>d', now) }

local function settle(request)
  local passes = true
  for _, ask in ipairs(request) do
    ask.spent = used(ask.budget, ask)
    ask.room = ask.capacity + ask.capacity * SLACK - ask.spent
    ask.fits = ask.mode >= FORCE or ask.room >= ask.tokens
    if ask.mode == ENFORCE and not ask.fits then passes = false end
  end
  for _, ask in ipairs(request) do
    local budget, remaining, wait, hold = ask.budget, max(floor(ask.room), 0), 0, 0
    if ask.mode == REFUND then
      refund(budget, ask)
    elseif not ask.fits then
      wait = wait_for(budget, ask, ask.tokens)
    elseif passes then
      spend(budget, ask)
      remaining = max(floor(ask.room - ask.tokens), 0)
      wait = wait_for(budget, ask, remaining + 1)
      if ask.algorithm == LEAKY_BUCKET and ask.mode ~= DRY_RUN then hold = floor(ask.spent * ask.period / ask.count) end
    end
    answers[#answers + 1] = struct.pack(ANSWER, ask.fits and 1 or 0, remaining, wait, hold)
  end
end

-- A key that is hot is read and written once for the whole batch.
local budgets, request, position = {}, {}, 1
for _, key in ipairs(KEYS) do
  local last, mode, algorithm, months, count, period, capacity, tokens, at
  last, mode, algorithm, months, count, period, capacity, tokens, at, position = struct.unpack(ASK, ARGV[1], position)
  local ask = {
    mode = mode, algorithm = algorithm, months = months, count = count, period = period, capacity = capacity,
    tokens = tokens, at = at,
  }
  ask.budget = budgets[key] or load(key, ask)
  ask.budget.ask, budgets[key] = ask, ask.budget
  request[#request + 1] = ask
  if last == 1 then
    settle(request)
    request = {}
  end
end

for _, key in ipairs(KEYS) do
  local budget = budgets[key]
  if budget.changed then
    budget.changed = false
    local ask = budget.ask
    local stored = budget.hits
      or budget.used and struct.pack('>ddd', budget.used, now, ask.capacity)
      or struct.pack('>ddd', budget.start, budget.count, budget.previous)
    -- It expires a second after it is as good as new.
    redis.call('SET', key, stored, 'PX', string.format('%d', min(wait_for(budget, ask, ask.capacity) / 1000, 1e13) + 1000))
  end
end

return table.concat(answers)
