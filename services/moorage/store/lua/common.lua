-- Every function gets one key, the cluster's prefix, whose hash tag all other keys share.

-- `unpack` fails at 8,000 values.
local CHUNK = 1000

local function now()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

-- Runs a command over a long list, a chunk at a time, and returns the replies' items together.
local function in_chunks(command, key, values, first, last)
  local items = {}
  for from = first, last, CHUNK do
    local reply = redis.call(command, key, unpack(values, from, math.min(from + CHUNK - 1, last)))
    if type(reply) == 'table' then
      for index = 1, #reply do items[from - first + index] = reply[index] end
    end
  end
  return items
end
