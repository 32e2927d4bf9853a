"""Workers and gateways take turns at erasing the files that no task holds any more."""

import time

from reach_routing.common.errors import ReachError
from reach_tasks.ledger import Ledger
from reach_tasks.lifecycle.file_erasure import erase_unused
from reach_tasks.settings import settings
from reach_tasks.telemetry.logs import log

_PAUSE_S, _LONGEST_PAUSE_S = 3, 3600
#: The pause after a pass is this many times the pass's length. Less erases sooner, and costs more requests to a bucket.
_REST = 30
#: If its process dies in a pass, another starts one after this long.
_TURN_S = 300


def erase_in_turn(ledger: Ledger) -> float | None:
    if not settings().files_url:
        return None
    if ledger.sweeps.take_files_turn(_TURN_S):
        began = time.monotonic()
        try:
            erase_unused(ledger)
        except ReachError as error:
            log.warning("unused files cannot be erased just now", cause=error.message)
        ledger.sweeps.end_files_turn(min(max(_REST * (time.monotonic() - began), _PAUSE_S), _LONGEST_PAUSE_S))
    return _PAUSE_S
