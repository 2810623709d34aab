-- The ledger's time, from home[1], which is #clock. It stands still while the
-- server's clock is behind it.
--
-- A fork is a time at which history may have been lost: see restore.lua. Running
-- processes call every second, so a longer silence may have been a failover.

local SILENCE = 1500000

local time, latest, fork, checked, lastReset, lastLoss = call('TIME'), 0, 0, 0, 0, 0
if home[1] then latest, fork, checked, lastReset, lastLoss = parse('<ddddd', home[1]) end
local now = time[1] * 1000000 + time[2]
if now < latest then now = latest end
if now - latest > SILENCE then fork = now end
