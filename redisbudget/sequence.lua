-- Places a batch after its sender's last, from home[2], which is its lease. It is the next,
-- a repeat, early, or a sign that Redis has lost some. `before` is where the lease has
-- the batch before its last.

local ends, previous, previousAt, previousVerdicts, before = 0, 0, 0, '', nil
if home[2] then ends, previous, previousAt, previousVerdicts, before = parse('<dddHc0', home[2], 9) end
local repeated, myLeaseEnd, appliedAt, verdicts = sequence <= previous, ends, previousAt, previousVerdicts
local lost = sequence > previous + 1
if sequence == 1 and not repeated and survived > 0 then -- its last batch was under the last lease given up
  local record = call('HGET', KEYS[1], '@' .. sub(header, -LEASE_ID))
  appliedAt = record and parse('<d', record, 25) or 0
  lost = appliedAt < survived
end
if sequence < previous then
  appliedAt, verdicts = parse('<dHc0', home[2], before)
elseif lost then
  if behind == 1 then return {STALE, now, 0} end
  now = math.max(now, latest + 1, answered + 1)
  local known = false -- a recent fork already puts the sender's last batch in doubt
  for q = 1, now < fork + RECOVERY and #forks or 0, FORK do
    local at, whole = parse('<dd', forks, q)
    known = known or whole < answered and answered < at
  end
  if not known then forks = pack('<dd', now, appliedAt) .. sub(forks, 1, (MOST_FORKS - 1) * FORK) end
  call('HSET', KEYS[1], ARGV[4], pack('<ddddc0', now, checked, lastReset, lastLoss, forks))
  return {LOST, now, appliedAt}
elseif not repeated then
  -- Others may have turned this lease's holds into estimates, so it cannot go on.
  if holding == 1 and ends <= now then return {LAPSED, now, ends} end
  myLeaseEnd, appliedAt = now + lease, now
end
