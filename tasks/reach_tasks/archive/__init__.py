"""The archive: finished tasks in SQL. `ledger/history.py` opens it on first use."""
