"""Which fleet owns the file store. Only it may erase: another, such as a test's, would find no file in use."""

from pydantic import BaseModel

from reach_tasks.files.store import open_store
from reach_tasks.ledger import Ledger

KEY = "fleet"


class _Claim(BaseModel, defer_build=True):
    redis: str
    archive: str | None


def is_ours(ledger: Ledger) -> bool:
    """The first fleet to ask claims it. After the loss of Redis, it is recognised by its archive."""
    attached = ledger.history.attached()
    ours = _Claim(redis=ledger.sweeps.identity(), archive=attached.identity if attached else None)
    text = open_store().read(KEY)
    claim = _Claim.model_validate_json(text) if text else None
    if claim and claim.redis != ours.redis and (ours.archive is None or claim.archive != ours.archive):
        return False
    if claim != ours:
        open_store().write(KEY, ours.model_dump_json().encode())
    return True
