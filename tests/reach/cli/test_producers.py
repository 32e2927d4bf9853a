"""What a producer's process finds, sends and is told. The queue has no worker, so its messages can be read."""

import base64
import json
import select
import socket
import subprocess
import sys
import threading
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from reach import ReachError, submit_task
from reach.testing import Stack
from reach_tasks.ledger import keys, location, open_ledger
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import reading
from tests.reach.cli.inline import reach_json

THEIR_PROGRAM = """
import celery._state as state
from celery import Celery

theirs = Celery("theirs")
theirs.set_default()
from reach import app, submit_task

print(submit_task.delay("echo").id)
assert state.get_current_app() is state.default_app is theirs and "reach.submit_task" not in theirs.tasks
"""


@pytest.fixture(scope="module", autouse=True)
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("producers")) as stack:
        stack.agent("bot", "echo")
        stack.apply()
        yield stack


def test_a_producer_reads_dot_env_and_leaves_celerys_own_apps_alone(tmp_path, monkeypatch):
    Path(tmp_path, ".env").write_text(f"REACH_REDIS_URL={location.url()}\n")
    monkeypatch.delenv("REACH_REDIS_URL")
    printed = subprocess.check_output([sys.executable, "-c", THEIR_PROGRAM], cwd=tmp_path, text=True, timeout=120)
    assert reading.get_task(open_ledger(), printed.strip())["name"] == "echo"


def test_a_celery_message_holds_no_payload():
    steps = [{"id": "a", "capability": "echo"}, {"id": "b", "capability": "echo", "depends_on": ["a"]}]
    steps[1]["params"] = {"word": "hunter2"}
    task = submit_task.delay(steps=steps, params={"word": "hunter2"}, metadata={"m": "hunter2"}, session_id="hunter2")
    server = open_ledger().server.client()
    messages = [each for key in server.scan_iter(f"{keys.queue('bot')}*") for each in server.lrange(key, 0, -1)]
    opened = b"".join(each + base64.b64decode(json.loads(each)["body"]) for each in messages).decode()
    assert task.id in opened and "hunter2" not in opened


def test_the_command_line_has_the_same_options():
    options = {"session_id": "s", "metadata": {"m": 1}, "callback_url": "http://127.0.0.1:9/", "idempotency_key": "cli"}
    words = "--session-id s --callback-url http://127.0.0.1:9/ --idempotency-key cli --priority high".split()
    task_id = reach_json("submit", "echo", *words, "--metadata", '{"m": 1}', "--deadline-ms", 600_000)["task_id"]
    assert submit_task.delay("echo", **options).id == task_id
    state = json.loads(open_ledger().server.client().hget(keys.TASK + task_id, "state"))
    assert (state["band"], state["deadline_ms"]) == (1, 600_000)


def test_when_only_the_reply_is_lost_the_error_says_so_and_the_key_gives_the_same_task(stack):
    url, to_lose = location.url(), [b"lose-my-reply"]

    class Lossy(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", stack.redis_port)) as redis:
                while True:
                    [source, *_], _, _ = select.select([self.request, redis], [], [])
                    if not (data := source.recv(65536)):
                        return
                    (redis if source is self.request else self.request).sendall(data)
                    if to_lose and to_lose[0] in data:
                        to_lose.clear()
                        redis.recv(1)  # it has run
                        return

    def send():
        return submit_task.delay("echo", {"word": "lose-my-reply"}, idempotency_key="k").id

    submit_task.delay("echo")  # so that Redis has the script
    with ThreadingTCPServer(("127.0.0.1", 0), Lossy) as proxy:
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        before = {row["task_id"] for row in open_ledger().search.all(Filter())}
        stack.configure(redis_url=url.replace(f":{stack.redis_port}/", f":{proxy.server_address[1]}/"))
        try:
            with pytest.raises(ReachError, match=r"store_unavailable.*may exist"):
                send()
        finally:
            stack.configure(redis_url=url)
            proxy.shutdown()
    stored = {row["task_id"] for row in open_ledger().search.all(Filter())} - before
    assert stored == {send()}
