"""Making it happen: the ledger in Redis, the Celery app, and the workers that call agents."""
