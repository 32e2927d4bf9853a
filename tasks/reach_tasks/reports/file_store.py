"""For `reach doctor`: whether this process can write, read and erase in the file store."""

import secrets

from reach_routing.common.errors import ReachError
from reach_tasks.files.store import open_store


def trouble() -> str | None:
    key = f"probes/{secrets.token_hex(16)}"
    try:
        store = open_store()
        store.write(key, b"probe")
        is_whole = store.read(key) == b"probe" and key in dict(store.under("probes"))
        store.delete(key)
    except ReachError as error:
        return error.message
    return None if is_whole else "the file store (REACH_FILES_URL) does not give back what was just written"
