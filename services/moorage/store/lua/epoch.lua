-- Whether the store can be used, and whether it may have gone back in time.
--
-- Redis draws a new replication ID whenever it starts or is promoted, which is when writes can have
-- been lost. The first call that sees one begins a new epoch, before it does anything else.

-- Empty on the stand-in, which has no INFO. Nil if Redis refuses it.
local function info(section)
  local reply = redis.pcall('INFO', section)
  if type(reply) == 'string' then return reply end
  if string.find(string.lower(tostring(reply.err)), 'unknown') then return '' end
end

local function eviction_refusal()
  local policy = string.match(info('memory'), 'maxmemory_policy:(%S+)') or 'noeviction'
  if policy ~= 'noeviction' then
    return redis.error_reply(
      'UNUSABLE Redis may evict keys (maxmemory-policy ' .. policy .. '); set it to noeviction')
  end
end

-- An epoch is named after its first revision, which is the time in microseconds. No epoch makes a
-- million writes a second, so revisions that were lost are never given out again.
local function begin_epoch(prefix, history, revision)
  local meta, time = prefix .. 'meta', redis.call('TIME')
  local first = string.format('%d', math.max(time[1] * 1e6 + time[2], revision + 2))
  redis.call('HSET', meta, 'format', FORMAT, 'history', history, 'epoch', first, 'revision', first)
  -- The leader's copy may hold what the store has lost.
  redis.call('HDEL', meta, 'lease')
  redis.call('DEL', prefix .. 'leader')
end

-- Every function starts with this: an error to return, unless the store can be used and the lease,
-- if one is given, still leads.
local function refusal(prefix, lease)
  local meta = redis.call('HMGET', prefix .. 'meta', 'format', 'history', 'revision', 'lease')
  if tonumber(meta[1] or FORMAT) > FORMAT then return redis.error_reply('NEWFORMAT ' .. meta[1]) end
  local replication, leading = info('replication'), meta[4]
  if not replication then return redis.error_reply('UNUSABLE the Redis user must be allowed INFO') end
  local history = string.match(replication, 'master_replid:(%x+)') or 'fixed'
  if history ~= meta[2] then
    local refused = eviction_refusal()
    if refused then return refused end
    begin_epoch(prefix, history, tonumber(meta[3] or 0))
    leading = nil
  end
  if lease ~= '' and lease ~= leading then
    return redis.error_reply('NOLEASE the lease no longer leads')
  end
end

local function open(keys)
  return refusal(keys[1], '') or eviction_refusal() or 1
end

-- Returns the epoch and the latest revision.
local function head(keys)
  return refusal(keys[1], '') or redis.call('HMGET', keys[1] .. 'meta', 'epoch', 'revision')
end

redis.register_function { function_name = 'LIBRARY_open', callback = open, flags = { 'allow-oom' } }
redis.register_function { function_name = 'LIBRARY_head', callback = head, flags = { 'allow-oom' } }
