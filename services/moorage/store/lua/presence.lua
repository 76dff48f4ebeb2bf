-- Which services are alive, and which coordinator leads.

local SHORTEST_LOG = 32

-- Deleting objects only lengthens the log, so it could keep a small Redis full for good.
local function shorten_log_if_full(prefix)
  local memory = info('memory')
  local limit = tonumber(string.match(memory, '\nmaxmemory:(%d+)') or 0)
  if limit > 0 and tonumber(string.match(memory, 'used_memory:(%d+)')) > limit then
    local half = math.floor(redis.call('XLEN', prefix .. 'log') / 2)
    redis.call('XTRIM', prefix .. 'log', 'MAXLEN', math.max(half, SHORTEST_LOG))
  end
end

-- Arguments: a service's description, its address, and its seconds to live, where 0 signs it off.
-- Returns the descriptions of all that are alive.
local function beat(keys, args)
  local refused = refusal(keys[1], '')
  if refused then return refused end
  shorten_log_if_full(keys[1])
  local services, time = keys[1] .. 'services', now()
  if redis.call('ZADD', services, string.format('%.3f', time + args[3]), args[1]) == 1 then
    -- Whoever had this address is gone. Its calls would reach the newcomer, who has another shard.
    for _, other in ipairs(redis.call('ZRANGE', services, 0, -1)) do
      if other ~= args[1] and cjson.decode(other).address == args[2] then
        redis.call('ZREM', services, other)
      end
    end
  end
  redis.call('ZREMRANGEBYSCORE', services, '-inf', string.format('%.3f', time))
  return redis.call('ZRANGE', services, 0, -1)
end

-- Arguments: the lease; the one it replaces, or '-' only to renew it; the holder's address; its
-- milliseconds to live, where 0 gives it up; and, unless it is only renewed, the epoch of the
-- holder's copy. Returns 1 if that lease now leads.
--
-- Expiry only lets another coordinator take over. Until one does, the lease stays good.
local function lead(keys, args)
  local refused = refusal(keys[1], '')
  if refused then return refused end
  local meta, leader = keys[1] .. 'meta', keys[1] .. 'leader'
  local held, epoch = unpack(redis.call('HMGET', meta, 'lease', 'epoch'))
  if args[2] ~= '-' and args[5] ~= epoch then return 0 end
  if held ~= args[1] then
    local may_take = args[2] ~= '-' and (held == args[2] or redis.call('EXISTS', leader) == 0)
    if not may_take then return 0 end
    redis.call('HSET', meta, 'lease', args[1], 'take', 0)
  end
  if args[4] == '0' then
    redis.call('DEL', leader)
  else
    redis.call('SET', leader, args[3], 'PX', args[4])
  end
  return 1
end

redis.register_function { function_name = 'LIBRARY_beat', callback = beat, flags = { 'allow-oom' } }
redis.register_function { function_name = 'LIBRARY_lead', callback = lead, flags = { 'allow-oom' } }
