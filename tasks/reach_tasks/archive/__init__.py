"""The archive: finished tasks in SQL. Only `ledger/history.py` opens it, and only when it is needed."""
