-- Putting back what Redis lost.
--
-- After a fork, an account's annex keeps its base: what it had from before. A
-- process that saw more hands in its view, the stored account as it last saw it,
-- and the difference is added. The view then becomes the base. So what was spent
-- since the fork is kept, and views count once, in any number and order.

local function asOfNow(rule, at, spent, estimated, carry)
  local a = open(rule, pack('<ddddd', 0, at, spent, estimated, carry), true)
  return a[SPENT], a[ESTIMATED], rule.kind == SLIDING and a[CARRY] or 0
end

local function restoreCounts(a, annex, view, inOrder)
  local rule = a[RULE]
  if a[HELD] > 0 then review(a, now, false) end -- the sender's last lease has just ended
  local spent, estimated, carry = asOfNow(rule, committed(view))
  local baseSpent, baseEstimated, baseCarry = asOfNow(rule, unpack(annex, BASE_AT, BASE_CARRY))
  if not inOrder then
    -- Someone wrote here before the loss was noticed, so the two overlap by an
    -- unknown amount. The larger stands.
    local more = max(spent - estimated - baseSpent, 0)
    a[SPENT], annex[BASE_SPENT] = min(a[SPENT] + more, MOST), annex[BASE_SPENT] + more
    return
  end
  estimated = estimated - baseEstimated
  -- Holds that are still here may have been settled in what was lost.
  if parse('<d', view, 9) > annex[BASE_AT] or a[ESTIMATED] + estimated < 0 then
    a[SPENT], a[ESTIMATED] = a[SPENT] + a[HELD], a[ESTIMATED] + a[HELD]
    a[HELD], a[MINE], a[MINE_BEFORE], a[REST] = 0, 0, 0, ''
  end
  a[SPENT] = min(max(a[SPENT] + (spent - baseSpent), 0), MOST)
  a[ESTIMATED], a[CARRY] = min(max(a[ESTIMATED] + estimated, 0), a[SPENT]), max(a[CARRY] + (carry - baseCarry), 0)
end

-- The view is empty for an account that counted nothing at seenAt.
local function restore(a, view, seenAt)
  local annex, seenAnnex = a[ANNEX] or newAnnex(), nil
  if view ~= '' then view, seenAnnex = split(view) end
  if view == '' then view = pack('<ddddd', 0, seenAt, 0, 0, 0) end
  if seenAnnex and seenAnnex[TERMS_AT] > annex[TERMS_AT] then
    for i = CAP, TERMS_AT do annex[i] = seenAnnex[i] end
    renew(a, annex)
  end
  local rule, at = a[RULE], parse('<d', view, 9)
  if at < annex[FENCE] then return end
  if forked == 0 then -- too late for a base
    annex[BASE_AT], annex[BASE_SPENT], annex[BASE_ESTIMATED], annex[BASE_CARRY] = now, a[SPENT] + a[HELD], 0, 0
  end
  local inOrder = at >= annex[BASE_AT]
  if rule.kind == NOTE then
    if not inOrder or a[SPENT] > 0 and a[SPENT] ~= annex[BASE_SPENT] then return end
    local seen = open(rule, view, true)
    a[SPENT], a[CARRY], a[REST] = seen[SPENT], seen[CARRY], seen[REST]
  elseif rule.kind == LOG then
    if not inOrder then return end
    local entries, seen = a[REST], open(rule, view, true)[REST]
    local base = logged(entries, annex[BASE_AT]) * 8
    a[REST] = sub(entries, 1, base) .. sub(seen, logged(seen, annex[BASE_AT]) * 8 + 1) .. sub(entries, base + 1)
    a[SPENT] = #a[REST] / 8
  else
    restoreCounts(a, annex, view, inOrder)
  end
  if inOrder then
    annex[FENCE], annex[BASE_AT], annex[BASE_SPENT], annex[BASE_ESTIMATED], annex[BASE_CARRY] = at, committed(view)
  end
  renew(a, annex)
end
