-- Which services are alive, and which coordinator and which bridge lead.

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

-- Arguments: the election's field and key; the lease; the one it replaces, or '-' only to renew it;
-- its holder; its milliseconds to live, where 0 gives it up; and, unless it is only renewed, the
-- epoch of the holder's copy. Returns 1 if that lease now leads.
--
-- Expiry only lets another take over. Until one does, the lease stays good.
local function lead(keys, args)
  local refused = refusal(keys[1], '')
  if refused then return refused end
  local field, key, lease, previous, holder, milliseconds, its_epoch = unpack(args)
  local meta, leader = keys[1] .. 'meta', keys[1] .. key
  local held, epoch = unpack(redis.call('HMGET', meta, field, 'epoch'))
  if previous ~= '-' and its_epoch ~= epoch then return 0 end
  if held ~= lease then
    local may_take = previous ~= '-' and (held == previous or redis.call('EXISTS', leader) == 0)
    if not may_take then return 0 end
    redis.call('HSET', meta, field, lease)
    -- Each coordinator's lease numbers its takes anew.
    if field == 'lease' then redis.call('HSET', meta, 'take', 0) end
  end
  if milliseconds == '0' then
    redis.call('DEL', leader)
  else
    redis.call('SET', leader, holder, 'PX', milliseconds)
  end
  return 1
end

redis.register_function { function_name = 'LIBRARY_beat', callback = beat, flags = { 'allow-oom' } }
redis.register_function { function_name = 'LIBRARY_lead', callback = lead, flags = { 'allow-oom' } }
