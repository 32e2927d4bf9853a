"""A lease's id, which is also its attempt's span id. It ends with a checksum, so an ended one is still recognised."""

import os
import zlib


def new_lease(agent_id: str) -> str:
    random_part = os.urandom(5).hex()
    return random_part + _checksum(agent_id, random_part)


def is_lease_of(agent_id: str, span_id: str) -> bool:
    return span_id[10:] == _checksum(agent_id, span_id[:10])


def _checksum(agent_id: str, random_part: str) -> str:
    return f"{zlib.crc32(f'{agent_id} {random_part}'.encode()):08x}"[:6]
