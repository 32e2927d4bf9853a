"""A user's own Celery app. Its worker never imports Reach."""

import os

from celery import Celery

app = Celery("theirs", broker=os.environ["REACH_REDIS_URL"], backend=os.environ["REACH_REDIS_URL"])
app.conf.task_default_queue = "theirs"


@app.task
def give(value):
    return value


@app.task
def unwrap(tasks):
    return [task["result"] for task in tasks] if isinstance(tasks, list) else tasks["result"]


@app.task
def on_error(task_id):
    app.backend.client.set("their-errback", task_id)
