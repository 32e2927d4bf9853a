"""`reach flower`. Its login is set up in `reach_tasks.celery_app.flower`, as it is for `celery -A reach flower`."""

import os

from reach.local.listening import listen
from reach_tasks.ledger import open_ledger


def run(host: str, port: int) -> None:
    from reach_tasks.celery_app.app import run_celery_command

    open_ledger().fleet.fresh()
    listen(host, port).close()
    for name in [name for name in os.environ if name.startswith("CELERY_") or name == "FLOWER_BASIC_AUTH"]:
        del os.environ[name]  # they are for the user's own app
    run_celery_command("flower", f"--address={host}", f"--port={port}", "--purge-offline-workers=300")
