-- Tries every command that feed.lua uses, on the scratch key ARGV[1]. Returns the first refusal, if any.

local key = ARGV[1]
for _, command in ipairs({
  {'DEL', key}, -- first, since a full Redis allows it, and then lets the script go on writing
  {'HSET', key, '', ''}, {'HSETNX', key, '', ''}, {'HGET', key, ''}, {'EXPIRE', key, 1}, {'HDEL', key, ''},
  {'ZADD', key, 0, ''}, {'ZINCRBY', key, 0, ''}, {'ZSCORE', key, ''}, {'ZRANGE', key, 0, 0},
  {'ZRANGEBYSCORE', key, 0, 0}, {'ZREM', key, ''}, {'PUBLISH', key, ''}, {'PUBSUB', 'NUMSUB', key}, {'TIME'},
}) do
  local answer = redis.pcall(unpack(command))
  if type(answer) == 'table' and answer.err then return command[1] .. ' (' .. answer.err .. ')' end
end
