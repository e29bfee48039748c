-- Runs a batch of feed commands as one atomic step. The protocol's feed.py has the rules, and
-- redis.py the theory of operation.
--
-- ARGV is five settings, then the commands, each a letter followed by its fields.
-- Returns how many commands it ran: it stops early once its Follows have replayed `step_bytes`.

local prefix, life, fresh, me = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local max_count, max_bytes, max_total, step_bytes, expiry = struct.unpack('>ddddd', ARGV[5])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- A backlog is one hash. Its field 'header' is a HEADER and then a SHARE for each sender. A share's
-- messages have the positions `low` to `high`, and two fields each:
--   sender .. position -> ENTRY
--   sender .. id       -> the message
local HEADER = '>Bc0Bc0ddddddd' -- epoch, follower's channel and ticket, last, trimmed, lost, count, size, expires
local SHARE, SHARE_BYTES = '>c32ddddd', 72 -- sender, low, high, size, its first number, no number below this
local ENTRY = '>ddc16' -- number, size, id
local MESSAGE_OVERHEAD, SHARE_OVERHEAD = 256, 2048

-- Sorted sets find things across backlogs. Sizes are negated there, so that the largest comes first.
local EXPIRIES = prefix .. 'expiries' -- backlogs, by a time before which they cannot expire
local SENDERS = prefix .. 'senders' -- senders, by the sum of their shares. The member '' is the total
local SHARES_OF = prefix .. 'shares:' -- for each sender: backlogs, by its share of them
local EXPIRIES_AT_ONCE = 64

local backlogs, outgoing, epochs, replayed, over_limit, expired = {}, {}, 0, 0, 0, 0
local total = -(redis.call('ZSCORE', SENDERS, '') or 0)
local resized = {} -- what the sorted sets have yet to be told: sizes, by sender and then by backlog

local function tell(channel, kind, places, body)
  outgoing[channel] = outgoing[channel] or {}
  table.insert(outgoing[channel], struct.pack('>BI4I4', kind, #places, #body) .. places .. body)
end

local function new_epoch()
  epochs = epochs + 1
  return life .. fresh .. struct.pack('>I4', epochs)
end

-- Shares are unpacked only when they are needed, since most commands need one.

local function unpack_share(backlog, at)
  local sender, low, high, size, first, floor = struct.unpack(SHARE, backlog.packed, at)
  backlog.shares[sender] = { sender = sender, low = low, high = high, size = size, first = first, floor = floor }
end

local function share_of(backlog, sender)
  if not backlog.shares[sender] then
    local at = backlog.packed:find(sender, 1, true)
    while at and at % SHARE_BYTES ~= 1 do at = backlog.packed:find(sender, at + 1, true) end
    if at then
      unpack_share(backlog, at)
      backlog.packed = backlog.packed:sub(1, at - 1) .. backlog.packed:sub(at + SHARE_BYTES)
    end
  end
  return backlog.shares[sender]
end

local function all_shares(backlog)
  for at = 1, #backlog.packed, SHARE_BYTES do unpack_share(backlog, at) end
  backlog.packed = ''
  return backlog.shares
end

local function position(share, index)
  return share.sender .. struct.pack('>d', index)
end

local function entry(backlog, share, index)
  return struct.unpack(ENTRY, redis.call('HGET', backlog.key, position(share, index)))
end

-- Sizes

local function charge(share)
  return share.size > 0 and share.size + SHARE_OVERHEAD or 0
end

local function resize(backlog, share, change)
  total = total - charge(share)
  share.size, backlog.size = share.size + change, backlog.size + change
  total = total + charge(share)
  resized[share.sender] = resized[share.sender] or {}
  resized[share.sender][backlog.key] = charge(share)
  if share.size == 0 then backlog.shares[share.sender] = nil end
end

local function add_to(member, change)
  local size = -redis.call('ZINCRBY', SENDERS, -change, member)
  if size <= 0 then redis.call('ZREM', SENDERS, member) end
  return size
end

-- Sizes are set, not adjusted, which also corrects one that outlived a backlog that Redis lost.
local function record_sizes()
  local sum = 0
  for sender, sizes in pairs(resized) do
    local shares, change = SHARES_OF .. sender, 0
    for key, size in pairs(sizes) do
      change = change + size + (redis.call('ZSCORE', shares, key) or 0)
      if size > 0 then redis.call('ZADD', shares, -size, key) else redis.call('ZREM', shares, key) end
    end
    if change ~= 0 then add_to(sender, change) end
    sum = sum + change
  end
  if next(resized) then total = add_to('', sum) end
  resized = {}
end

-- Backlogs

local function delete(backlog)
  for _, share in pairs(all_shares(backlog)) do resize(backlog, share, -share.size) end
  redis.call('DEL', backlog.key)
  redis.call('ZREM', EXPIRIES, backlog.key)
  backlogs[backlog.key] = nil
end

local function find(key)
  if backlogs[key] then return backlogs[key] end
  local header = redis.call('HGET', key, 'header')
  if not header then return nil end
  local b, at = { key = key, shares = {} }, nil
  b.epoch, b.channel, b.ticket, b.last, b.trimmed, b.lost, b.count, b.size, b.expires, at =
    struct.unpack(HEADER, header)
  b.packed = header:sub(at)
  -- A snapshot or a replica may lag, and would then give a number out twice.
  if b.epoch:sub(1, #life) ~= life or b.expires <= now then
    expired = expired + b.count
    return delete(b)
  end
  backlogs[key] = b
  return b
end

local function touch(key)
  if not find(key) then
    backlogs[key] = {
      key = key, shares = {}, packed = '', epoch = new_epoch(), channel = '', ticket = 0,
      last = 0, trimmed = 0, lost = 0, count = 0, size = 0,
    }
    redis.call('ZADD', EXPIRIES, now + expiry, key)
    redis.call('PUBLISH', key, '') -- whoever still follows this agent has lost its place
  end
  backlogs[key].expires = now + expiry
  return backlogs[key]
end

-- A Router that was displaced must not disturb its successor.
local function followed(key)
  local backlog = find(key)
  return backlog and backlog.channel == me and touch(key)
end

local function save(b)
  local parts = {
    struct.pack(HEADER, #b.epoch, b.epoch, #b.channel, b.channel, b.ticket, b.last, b.trimmed, b.lost, b.count,
      b.size, b.expires),
    b.packed,
  }
  for _, s in pairs(b.shares) do
    table.insert(parts, struct.pack(SHARE, s.sender, s.low, s.high, s.size, s.first, s.floor))
  end
  redis.call('HSET', b.key, 'header', table.concat(parts))
  redis.call('EXPIRE', b.key, math.ceil(2 * expiry)) -- in case no Router ever comes back
end

-- Messages

local function remove(backlog, share, index, size, id)
  redis.call('HDEL', backlog.key, position(share, index), share.sender .. id)
  if index == share.low then share.low = index + 1 else share.high = index - 1 end
  backlog.count = backlog.count - 1
  resize(backlog, share, -size)
end

local function trim(backlog, seen)
  if seen <= backlog.trimmed then return end
  backlog.trimmed = math.min(seen, backlog.last)
  for _, share in pairs(all_shares(backlog)) do
    while share.size > 0 and share.floor <= seen do
      local number, size, id = entry(backlog, share, share.low)
      share.floor = number
      if number <= seen then remove(backlog, share, share.low, size, id) end
    end
  end
end

local function drop(backlog, share)
  -- A Router that died never said that its agents had left.
  if backlog.channel ~= '' and redis.call('PUBSUB', 'NUMSUB', backlog.channel)[2] == 0 then backlog.channel = '' end
  local index = backlog.channel == '' and share.high or share.low
  local number, size, id = entry(backlog, share, index)
  remove(backlog, share, index, size, id)
  backlog.lost, over_limit = math.max(backlog.lost, number), over_limit + 1
  if backlog.channel == '' and backlog.count == 0 then delete(backlog) end
end

local function count_of(share) return share.high - share.low + 1 end
local function size_of(share) return share.size end

-- A tie is lost by the sender that is writing, or else by the share that began first.
local function largest(backlog, writing, measure)
  local best = writing
  for _, share in pairs(all_shares(backlog)) do
    local lead = measure(share) - measure(best)
    if lead > 0 or lead == 0 and best ~= writing and share.first < best.first then best = share end
  end
  return best
end

local function keep_to_total()
  if total > max_total then record_sizes() end
  while total > max_total do
    local first = redis.call('ZRANGE', SENDERS, 0, 1)
    local sender = first[1] == '' and first[2] or first[1]
    local key = redis.call('ZRANGE', SHARES_OF .. sender, 0, 0)[1]
    local backlog = key and find(key)
    if not key then -- Redis lost that set, so forget what it counted
      local size = -redis.call('ZSCORE', SENDERS, sender)
      redis.call('ZREM', SENDERS, sender)
      total = add_to('', -size)
    elseif backlog and share_of(backlog, sender) then
      drop(backlog, share_of(backlog, sender))
    else -- or that backlog
      resized[sender] = resized[sender] or {}
      resized[sender][key] = 0
    end
    record_sizes()
  end
end

local commands = {}

function commands.a(at) -- Append: sender, id, message, number of recipients, their keys
  local sender, id, message, count = ARGV[at], ARGV[at + 1], ARGV[at + 2], tonumber(ARGV[at + 3])
  local size, places = #message + MESSAGE_OVERHEAD, {}
  for i = 1, count do
    local backlog = touch(ARGV[at + 3 + i])
    if redis.call('HSETNX', backlog.key, sender .. id, message) == 1 then
      local number = backlog.last + 1
      local share = share_of(backlog, sender)
        or { sender = sender, low = 1, high = 0, size = 0, first = number, floor = number }
      backlog.shares[sender], backlog.last, backlog.count = share, number, backlog.count + 1
      share.high = share.high + 1
      redis.call('HSET', backlog.key, position(share, share.high), struct.pack(ENTRY, number, size, id))
      resize(backlog, share, size)
      while backlog.count > max_count do drop(backlog, largest(backlog, share, count_of)) end
      while backlog.size > max_bytes do drop(backlog, largest(backlog, share, size_of)) end
      if backlog.channel ~= '' then
        places[backlog.channel] = (places[backlog.channel] or '') .. struct.pack('>dd', backlog.ticket, number)
      end
    end
  end
  for channel, its_places in pairs(places) do tell(channel, 0, its_places, message) end
  keep_to_total()
  return at + 4 + count
end

function commands.f(at) -- Follow: key, ticket, epoch, seen
  local backlog, ticket, seen = touch(ARGV[at]), tonumber(ARGV[at + 1]), tonumber(ARGV[at + 3])
  redis.call('PUBLISH', backlog.key, '') -- an agent has one follower
  backlog.channel, backlog.ticket = me, ticket
  local resumed = ARGV[at + 2] == backlog.epoch and backlog.trimmed <= seen and seen <= backlog.last
  if resumed then trim(backlog, seen) end
  if backlog.lost > backlog.trimmed then backlog.epoch, backlog.lost, resumed = new_epoch(), 0, false end
  tell(me, resumed and 2 or 1, struct.pack('>dd', ticket, backlog.trimmed) .. backlog.key, backlog.epoch)
  local numbers, fields = {}, {}
  for sender, share in pairs(all_shares(backlog)) do
    for index = share.low, share.high do
      local number, _, id = entry(backlog, share, index)
      numbers[#numbers + 1], fields[number] = number, sender .. id
    end
  end
  table.sort(numbers)
  for _, number in ipairs(numbers) do
    tell(me, 0, struct.pack('>dd', ticket, number), redis.call('HGET', backlog.key, fields[number]))
  end
  replayed = replayed + backlog.size
  return at + 4
end

function commands.u(at) -- Unfollow: key
  local backlog = followed(ARGV[at])
  if backlog then backlog.channel = '' end
  return at + 1
end

function commands.t(at) -- Trim: key, seen
  local backlog = followed(ARGV[at])
  if backlog then trim(backlog, tonumber(ARGV[at + 1])) end
  return at + 2
end

for _, key in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES, '-inf', now, 'LIMIT', 0, EXPIRIES_AT_ONCE)) do
  local backlog = find(key)
  if backlog then redis.call('ZADD', EXPIRIES, backlog.expires, key) else redis.call('ZREM', EXPIRIES, key) end
end
local at, ran = 6, 0
while at <= #ARGV and replayed < step_bytes do
  at, ran = commands[ARGV[at]](at + 1), ran + 1
end
for _, backlog in pairs(backlogs) do save(backlog) end
record_sizes()
if over_limit + expired > 0 then tell(me, 3, struct.pack('>dd', over_limit, expired), '') end
for channel, records in pairs(outgoing) do redis.call('PUBLISH', channel, table.concat(records)) end
return ran
