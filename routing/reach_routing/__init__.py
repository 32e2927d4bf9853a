"""Deciding what should happen. Pure: no Redis, Celery, network, clock or randomness."""
