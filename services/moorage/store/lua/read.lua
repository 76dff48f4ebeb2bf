-- Reads fields of several hashes at one revision, and hands out sequence numbers.
--
-- Arguments: how many numbers, and then sections of: hash, count, and that many fields, where a
-- count of -1 reads all of the hash's values. For a queue, the fields are tickets and give scores,
-- and -1 gives its size. A count of -2 repeats the fields of the last section that had any, and
-- gives no values at all if none of them was found there.
-- Returns the revision, the first number, the time, and each section's values.
local function read(keys, args)
  local prefix, meta = keys[1], keys[1] .. 'meta'
  local refused = refusal(prefix, '')
  if refused then return refused end
  local sections, at, first_field, last_field, has_found = {}, 2, 0, 0, false
  while at <= #args do
    local key, count = prefix .. args[at], tonumber(args[at + 1])
    local is_queue = string.find(args[at], '^queue:')
    local values = {}
    if count == -1 then
      values = redis.call(is_queue and 'ZCARD' or 'HVALS', key)
    elseif count >= 0 then
      first_field, last_field, has_found = at + 2, at + 1 + count, false
      values = in_chunks(is_queue and 'ZMSCORE' or 'HMGET', key, args, first_field, last_field)
      for index = 1, count do has_found = has_found or values[index] end
    elseif has_found then
      values = in_chunks('HMGET', key, args, first_field, last_field)
    end
    sections[#sections + 1] = values
    at = at + 2 + math.max(count, 0)
  end
  local first = args[1] == '0' and 0 or redis.call('HINCRBY', meta, 'sequence', args[1]) - args[1]
  local revision = tonumber(redis.call('HGET', meta, 'revision'))
  return { revision, first, string.format('%.6f', now()), sections }
end

redis.register_function { function_name = 'LIBRARY_read', callback = read, flags = { 'allow-oom' } }
