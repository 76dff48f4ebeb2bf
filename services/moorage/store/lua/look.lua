-- Looks into queues at one moment. A full Redis 7.0 would refuse the same reads in a MULTI.
--
-- Arguments: a ticket, how many of each queue's first tickets to give, and the queues.
-- Returns for each queue: its size, the ticket's rank and score, and those tickets with scores.
local function look(keys, args)
  local refused = refusal(keys[1], '')
  if refused then return refused end
  local found, ticket, count = {}, args[1], tonumber(args[2])
  for index = 3, #args do
    local queue = keys[1] .. args[index]
    found[index - 2] = {
      redis.call('ZCARD', queue), redis.call('ZRANK', queue, ticket),
      redis.call('ZSCORE', queue, ticket),
      count > 0 and redis.call('ZRANGE', queue, 0, count - 1, 'WITHSCORES') or {},
    }
  end
  return found
end

redis.register_function { function_name = 'LIBRARY_look', callback = look, flags = { 'allow-oom' } }
