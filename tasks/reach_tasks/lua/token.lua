-- Creates, replaces or revokes a token.
-- In:     name, and either revoke, or digest, holder, secret and replace
-- Out:    exists, if a token had that name and was revoked or stands in the way; else the webhook secret

local old = call('HGET', KEY.TOKEN_NAMES, args.name)
if old and not args.revoke and not (args.replace and decode(call('HGET', KEY.TOKENS, old)).role == 'agent') then
  return {exists = true}
end
if old then call('HDEL', KEY.TOKENS, old) end
if args.revoke then
  call('HDEL', KEY.TOKEN_NAMES, args.name)
  return {exists = old and true or nil}
end
call('HSET', KEY.TOKENS, args.digest, args.holder)
call('HSET', KEY.TOKEN_NAMES, args.name, args.digest)
call(args.replace and 'HSETNX' or 'HSET', KEY.WEBHOOK_SECRETS, args.name, args.secret)
return {secret = call('HGET', KEY.WEBHOOK_SECRETS, args.name)}
