"""Reading a hash of any size without keeping Redis busy."""

from reach_tasks.ledger.connection import Connection

_PAGE = 500


def read_hash(redis: Connection, key: str) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    cursor = None
    while cursor != b"0":
        cursor, page = redis.ask("HSCAN", key, cursor or 0, "COUNT", _PAGE)
        found |= zip(map(bytes.decode, page[::2]), page[1::2], strict=True)
    return found
