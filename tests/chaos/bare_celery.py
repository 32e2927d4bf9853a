import os

import httpx
from celery import Celery

app = Celery("bare", broker=os.environ["REACH_REDIS_URL"], set_as_current=False)
app.conf.task_acks_late = bool(os.environ["CHAOS_ACKS_LATE"])
_http = httpx.Client(trust_env=False)


@app.task(shared=False)
def work(job):
    _http.post(os.environ["CHAOS_AGENT_URL"], json={"params": {"job": job}, "step_id": "main"})
