-- The ledger's time, from home[1], which is #clock. It stands still while the
-- server's clock is behind it.
--
-- A fork is a time at which history may have been lost: see restore.lua. Running
-- processes call every second, so a longer silence may have been a failover.

local SILENCE = 1500000

local time, latest, checked, lastReset, lastLoss, fork, forks = call('TIME'), 0, 0, 0, 0, 0, ''
if home[1] then
  latest, checked, lastReset, lastLoss, fork = parse('<ddddd', home[1])
  forks = sub(home[1], 33)
end
local now = time[1] * 1000000 + time[2]
if now < latest then now = latest end
if now - latest > SILENCE then fork, forks = now, pack('<dd', now, latest) .. sub(forks, 1, (MOST_FORKS - 1) * FORK) end
