-- Reads fields of several hashes at one revision, and hands out sequence numbers.
--
-- Arguments: how many numbers, and then sections of: hash, count, and that many fields, where a
-- count of -1 reads all of the hash's values. For a queue, the fields are tickets and give scores,
-- and -1 gives its size.
-- Returns the revision, the first number, the time, and each section's values.
local function read(keys, args)
  local prefix, meta = keys[1], keys[1] .. 'meta'
  local refused = refusal(prefix, '')
  if refused then return refused end
  local sections, at = {}, 2
  while at <= #args do
    local key, count = prefix .. args[at], tonumber(args[at + 1])
    local is_queue = string.find(args[at], '^queue:')
    sections[#sections + 1] = count < 0 and redis.call(is_queue and 'ZCARD' or 'HVALS', key)
      or in_chunks(is_queue and 'ZMSCORE' or 'HMGET', key, args, at + 2, at + 1 + count)
    at = at + 2 + math.max(count, 0)
  end
  local first = args[1] == '0' and 0 or redis.call('HINCRBY', meta, 'sequence', args[1]) - args[1]
  local revision = tonumber(redis.call('HGET', meta, 'revision'))
  return { revision, first, string.format('%.6f', now()), sections }
end

redis.register_function { function_name = 'LIBRARY_read', callback = read, flags = { 'allow-oom' } }
