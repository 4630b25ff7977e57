-- The part of the struct library that gate.lua uses, for a server without it,
-- such as miniredis: little-endian doubles that hold whole numbers.

local struct = {}

---@param format string '<' and a 'd' for each number
---@return string
function struct.pack(format, ...)
  local bytes = {}
  for i = 1, #format - 1 do
    local n = select(i, ...)
    local fraction, exponent = math.frexp(math.abs(n))
    local mantissa = n == 0 and 0 or (fraction * 2 - 1) * 2 ^ 52
    for _ = 1, 6 do
      bytes[#bytes + 1] = string.char(mantissa % 256)
      mantissa = math.floor(mantissa / 256)
    end
    local top = n == 0 and 0 or mantissa + (exponent + 1022) * 16 + (n < 0 and 32768 or 0)
    bytes[#bytes + 1] = string.char(top % 256, math.floor(top / 256))
  end
  return table.concat(bytes)
end

---@param format string
---@param text string
---@param at integer?
---@return number ... the numbers, then the position after them
function struct.unpack(format, text, at)
  at = at or 1
  local values = {}
  for i = 1, #format - 1 do
    local top = string.byte(text, at + 7) * 256 + string.byte(text, at + 6)
    local mantissa = top % 16 + 16
    for p = at + 5, at, -1 do
      mantissa = mantissa * 256 + string.byte(text, p)
    end
    local size = top == 0 and 0 or math.ldexp(mantissa, math.floor(top % 32768 / 16) - 1075)
    values[i] = top >= 32768 and -size or size
    at = at + 8
  end
  values[#format] = at
  return unpack(values)
end

