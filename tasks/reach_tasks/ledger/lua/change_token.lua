-- Creates or revokes a token.
-- In:     name, and either revoke, or owner, digest, holder, secret and another
-- Out:    exists, if that name had a token, which was revoked or stands in the way; else the webhook secret

local MOST_PER_AGENT = 64 -- each replica that an admin registers gets its own; the oldest go

local digests = decode(call('HGET', KEY.TOKEN_NAMES, args.name) or '[]')
local holder = digests[1] and call('HGET', KEY.TOKENS, digests[1])
if args.revoke then
  call_in_parts('HDEL', KEY.TOKENS, digests)
  call('HDEL', KEY.TOKEN_NAMES, args.name)
  return {exists = holder and true or nil}
end
if holder and not (args.another and decode(holder).role == 'agent') then return {exists = true} end

digests[#digests + 1] = args.digest
if #digests > MOST_PER_AGENT then call('HDEL', KEY.TOKENS, table.remove(digests, 1)) end
call('HSET', KEY.TOKENS, args.digest, holder or args.holder)
call('HSET', KEY.TOKEN_NAMES, args.name, encode(digests))
call(holder and 'HSETNX' or 'HSET', KEY.WEBHOOK_SECRETS, args.owner, args.secret)
return {secret = call('HGET', KEY.WEBHOOK_SECRETS, args.owner)}
