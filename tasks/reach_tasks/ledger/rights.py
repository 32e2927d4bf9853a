"""What a Redis ACL user must be allowed. A script that is refused halfway keeps its writes, so Reach asks first.

Redis checks a command's rights as it is queued in a transaction. So a transaction that is never run finds what is
missing, writes nothing, and needs no ACL command, which hosted services block.
"""

from typing import Any

import redis
from redis.exceptions import ExecAbortError, NoPermissionError

from reach_tasks.ledger import keys

#: It serves as any argument: a key, a channel, a pattern or a value.
_ANY = "reach:*"
KINDS = {"+": "commands", "~": "keys", "&": "channels"}
#: The commands of the ledger and of Celery, by the fewest arguments that each takes. Redis counts those first.
COMMANDS = {
    0: "INFO PING PUNSUBSCRIBE TIME UNSUBSCRIBE",
    1: "DEL EXISTS GET GETEX HGETALL HLEN HRANDFIELD HVALS LLEN PERSIST PSUBSCRIBE PTTL RPOP SCARD SCRIPT|EXISTS"
    " SCRIPT|LOAD SMEMBERS SUBSCRIBE UNLINK ZCARD ZRANDMEMBER",
    2: "BRPOP DECRBY EVALSHA EXPIRE HDEL HEXISTS HGET HMGET HSCAN LINDEX LPUSH PEXPIRE PUBLISH RENAME RPUSH SADD SET"
    " SISMEMBER SREM SSCAN WAIT XDEL ZREM ZSCAN ZSCORE",
    3: "BRPOPLPUSH HINCRBY HSET HSETNX LRANGE LTRIM SETEX XRANGE ZADD ZCOUNT ZRANGE ZRANGEBYSCORE ZREMRANGEBYSCORE",
    4: "BLMPOP XADD",
}
#: Key patterns, each with a name that is used under it.
KEYS = {
    "reach:*": keys.TASK + "id",
    "reach.*": keys.queue("id"),
    "_kombu.*": "_kombu.binding.reach.events",
    "*.reach.pidbox*": "id.reply.reach.pidbox",
    "celery-task-meta-*": "celery-task-meta-id",
}


def _channels(db: int) -> dict[str, tuple[str, ...]]:
    """Redis allows a subscription only to the very pattern that the ACL has."""
    subscribed = (f"/{db}.reach.pidbox", f"/{db}.reach.events/*")
    published = {"reach:*": "reach:id", "celery-task-meta-*": "celery-task-meta-id"}
    return {pattern: ("PSUBSCRIBE", pattern) for pattern in subscribed} | {
        pattern: ("PUBLISH", name, "") for pattern, name in published.items()
    }


def missing(server: redis.Redis) -> list[str]:
    """The rights that this client lacks, as ACL SETUSER takes them."""
    probes: dict[str, tuple[str, ...]] = {
        f"+{name.lower()}": (*name.split("|"), *[_ANY] * count)
        for count, names in COMMANDS.items()
        for name in names.split()
    }
    probes |= {f"~{pattern}": ("RPOP", name) for pattern, name in KEYS.items()}  # it both reads and writes
    probes |= {
        f"&{pattern}": probe for pattern, probe in _channels(server.get_connection_kwargs().get("db", 0)).items()
    }
    connection: Any = server.connection_pool.get_connection()
    try:
        for command in ("MULTI", "EXEC", "MULTI"):  # outside a transaction, the probes would be run
            connection.send_command(command)
            connection.read_response()
        connection.send_packed_command(connection.pack_commands(probes.values()))
        refusals = {right: _refusal(connection) for right in probes}
    except (NoPermissionError, ExecAbortError):
        return ["+multi", "+exec"]
    finally:
        connection.disconnect()  # which drops the transaction
        server.connection_pool.release(connection)
    # A command's probe may be refused for its key, and a key's probe for its command.
    return [right for right, said in refusals.items() if said and right.startswith("+") == ("to run" in said)]


def _refusal(connection: Any) -> str | None:
    try:
        connection.read_response()
    except NoPermissionError as error:
        return str(error)
    except redis.ResponseError:  # Redis is full or read-only, or has no such command: no matter of rights
        pass
    return None
