-- Which services are alive, and which coordinator leads.

-- Arguments: a service's description, and its seconds to live, where 0 signs it off.
-- Returns the descriptions of all that are alive.
local function beat(keys, args)
  local services, time = keys[1] .. 'services', now()
  redis.call('ZADD', services, string.format('%.3f', time + args[2]), args[1])
  redis.call('ZREMRANGEBYSCORE', services, '-inf', string.format('%.3f', time))
  return redis.call('ZRANGE', services, 0, -1)
end

-- Arguments: the lease; the one it replaces, or '-' only to renew it; the holder's address; and
-- its milliseconds to live, where 0 gives it up. Returns 1 if that lease now leads.
--
-- Expiry only lets another coordinator take over. Until one does, the lease stays good.
local function lead(keys, args)
  local meta, leader = keys[1] .. 'meta', keys[1] .. 'leader'
  local held = redis.call('HGET', meta, 'lease')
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
