-- When leases end. One that is not stored has ended long ago.

local leaseEnds = {}

local function leaseEnd(id)
  local ends = leaseEnds[id]
  if not ends then
    if sub(id, 1, 4) == '~job' then
      ends = parse('<d', id, 5)
    else
      local record = call('HGET', KEYS[1], '@' .. id)
      ends = record and parse('<d', record, 9) or 0
    end
    leaseEnds[id] = ends
  end
  return ends
end

-- Returns the soonest that a lease on an account's holds can end, and their entries.
local function holders(record)
  if #record ~= SOLE then return parse('<d', record, HEAD + 9), sub(record, HOLDS + 1) end
  local held, id = parse('<dc12', record, HEAD + 1)
  return leaseEnd(id), pack('<c12dd', id, held, 0)
end
