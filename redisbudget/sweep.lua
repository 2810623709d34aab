-- Deletes a bounded number of the fields that no longer count anything. Its
-- place and pace are stored, so a fleet sweeps as much as one process would.
--
-- KEYS     the shards; the first also has the clock and the leases
-- ARGV[1]  microseconds between sweeps
--
-- Returns 1 if it found so much that the next sweep is due at once.
-- Running twice or late is safe: it deletes only what has expired by then.

--include format.lua

local FIELDS, SMALL = 512, 16

local home = call('HMGET', KEYS[1], '#clock', '#sweep')
--include clock.lua
local due, shard, cursor = 0, 1, '0'
if home[2] then
  local p
  due, shard, p = parse('<dd', home[2])
  cursor = sub(home[2], p)
  if shard > #KEYS then shard, cursor = 1, '0' end
end
if now < due then return 0 end

--include lease.lua

local function expired(field, record)
  local mark = sub(field, 1, 1)
  if mark == '#' then return false end
  local expires, at = parse('<dd', record)
  if expires < 0 then return now >= at and expired(field, sub(record, 1 - expires)) end
  if now < expires then return false end
  if mark == '@' or #record == HEAD or parse('<d', record, HEAD + 1) == 0 then return true end
  -- Holds become spend when their lease ends, and count from then on.
  local _, entries = holders(record)
  for p = 1, #entries, ENTRY do
    if now < leaseEnd(sub(entries, p, p + 11)) + (expires - at) then return false end
  end
  return true
end

local seen, deleted, finished = 0, 0, 0
while seen < FIELDS and finished < #KEYS do
  local page = call('HSCAN', KEYS[shard], cursor, 'COUNT', '128')
  local items, drop = page[2], {}
  for i = 1, #items, 2 do
    if expired(items[i], items[i + 1]) then drop[#drop + 1] = items[i] end
  end
  for i = 1, #drop, FIELDS do -- a small hash comes whole, whatever COUNT says
    call('HDEL', KEYS[shard], unpack(drop, i, math.min(i + FIELDS - 1, #drop)))
  end
  -- Redis searches a small hash from end to end, which at 500 fields doubles the cost of
  -- a call. One long value makes it a table for good.
  if cursor == '0' and page[1] == '0' and #items / 2 - #drop > SMALL then
    call('HSET', KEYS[shard], '#wide', string.rep(' ', 256))
    call('HDEL', KEYS[shard], '#wide')
  end
  seen, deleted, cursor = seen + math.max(#items / 2, 8), deleted + #drop, page[1]
  if cursor == '0' then shard, finished = shard % #KEYS + 1, finished + 1 end
end

local more = deleted * 10 >= seen
call('HSET', KEYS[1], '#clock', pack('<ddddc0', now, checked, lastReset, lastLoss, forks),
  '#sweep', pack('<dd', more and now or now + ARGV[1], shard) .. cursor)
return more and 1 or 0
