-- The long way through a batch: op by op.

local ADMIT, GUARDED, SETTLE, NOTED, ADJUST, RESTORE = 0, 1, 2, 3, 4, 5
local SHADOW, NOMINAL = 1, 2

-- Applies the work to the accounts in reply. Returns the new stored forms of those that
-- change, and the verdicts. A repeated batch only restores.
function applyOps()
  local n, accounts = {parse('<' .. string.rep('d', #work / 8), work)}, {}
  for i = FIRST, last do accounts[i - FIRST + 1] = open(rules[n[i - FIRST + 1]], reply[i]) end
  local verdicts, decided, p, count = {}, 0, #accounts + 1, #work / 8
  while p <= count do
    local verb, from, to = n[p], p + 2, p + 1 + n[p + 1]
    if verb == RESTORE then
      for q = from, to, 3 do restore(accounts[n[q]], ARGV[n[q + 1]], n[q + 2], ARGV[n[q + 1] + 1]) end
    elseif repeated then
      break
    elseif verb == SETTLE then
      for q = from, to, 7 do
        settle(accounts[n[q]], n[q + 1], n[q + 2], n[q + 3], n[q + 4], n[q + 5], n[q + 6])
      end
    elseif verb == ADMIT then
      local fits = true
      for q = from, to, 3 do
        local a, amount = accounts[n[q]], n[q + 1]
        if amount > 0 then fits = amount <= unspent(a) - a[HELD] else fits = a[RULE].cap >= 0 end
        if not fits then break end
      end
      if fits then
        for q = from, to, 3 do take(accounts[n[q]], n[q + 1], n[q + 2]) end
      end
      decided = decided + 1
      verdicts[decided] = fits and 1 or 0
    elseif verb == GUARDED then
      local verdict = 1 -- or, if a shadow does not fit, one more than its number
      for q = from, to, 7 do
        local a, amount, _, ahead, headroom, gap, flag = accounts[n[q]], unpack(n, q + 1, q + 6)
        local rule = a[RULE]
        if rule.nominal then gap = 0 end
        local room = unspent(a) - gap
        local fits = rule.cap >= 0 and not (flag == NOMINAL and rule.nominal)
        if amount > 0 then
          fits = fits and amount + ahead <= room - a[HELD] and headroom <= room
        else
          fits = fits and headroom <= rule.cap - gap
        end
        if not fits and flag ~= SHADOW then
          verdict = 0
          break
        elseif not fits and verdict == 1 then
          verdict = 2 + (q - from) / 7
        end
      end
      if verdict > 0 then
        for q = from, to, 7 do take(accounts[n[q]], n[q + 1], n[q + 2], n[q + 6] == SHADOW) end
      end
      decided = decided + 1
      verdicts[decided] = verdict
    elseif verb == NOTED then
      local expected = true
      for q = from, to, 7 do
        local a = accounts[n[q]]
        if a[RULE].kind == NOTE and a[SPENT] ~= n[q + 1] then expected = false end
      end
      for q = from, to, 7 do
        local a = accounts[n[q]]
        if a[RULE].kind == NOTE then
          rewrite(a, n[q + 1], n[q + 3], n[q + 5], ARGV[n[q + 6]])
        elseif expected or n[q + 2] == STAGE_HELD then
          settle(a, unpack(n, q + 1, q + 6))
        end
      end
      decided = decided + 1
      verdicts[decided] = expected and 1 or 0
    elseif verb == ADJUST then
      local first = true
      for q = from, to, 6 do
        if n[q + 1] == 0 and accounts[n[q]][SPENT] > 0 then first = false end
      end
      for q = from, first and to or 0, 6 do
        if n[q + 1] == 0 then take(accounts[n[q]], 1) else adjust(accounts[n[q]], ARGV[n[q] + FIRST - 1], unpack(n, q + 1, q + 5)) end
      end
      decided = decided + 1
      verdicts[decided] = first and 1 or 0
    end
    p = to + 1
  end
  local fresh = {}
  for i = FIRST, last do
    local a = accounts[i - FIRST + 1]
    local record = a[CHANGED] and (close(a) or reply[i] and '')
    if record and record ~= reply[i] then fresh[i], reply[i] = record, record end
  end
  return fresh, string.char(unpack(verdicts))
end
