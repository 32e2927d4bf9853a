"""The Celery app, its tasks and its worker. Every hook into Celery, kombu and Flower is here."""
