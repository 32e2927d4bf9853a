"""Flower asks for a login however it is started, and ends the attempts of a lost worker."""

import re
import sys

import httpx
from flower.urls import handlers

from reach import submit_task
from reach.local.listening import free_port, is_open
from reach.testing import Answer, eventually


def start(stack, *options):
    port = free_port()
    process = stack.run([sys.executable, "-m", "celery", "-A", "reach", "flower", f"--port={port}", *options], "flower")
    eventually(lambda: is_open(port), 60)
    return process, httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30)


def test_every_page_asks_for_a_login_and_a_lost_attempt_shows_as_failed(stack, monkeypatch):
    monkeypatch.setenv("FLOWER_UNAUTHENTICATED_API", "true")
    agent = stack.agent("a", ["slow", "echo"], lambda call: Answer(after_s=20 * (call["intent"] == "slow")))
    [doomed] = stack.start()
    process, flower = start(stack)
    with flower:
        patterns = [each.regex.pattern if hasattr(each, "regex") else each[0] for each in handlers]
        paths = {re.sub(r"\(.*\)", "x", each).rstrip("$") for each in patterns}
        for path in paths - {"/healthcheck", "/static/x", "/login/?", "/logout", ".*"}:
            assert {flower.get(path).status_code, flower.post(path).status_code} - {405} == {401}, path
        flower.auth = ("reach", re.search(r"with the password (\S+)", stack.log_of(process))[1])

        def attempts(name):
            return [each for each in flower.get("/api/tasks").json().values() if each["name"] == f"a: {name}"]

        eventually(lambda: submit_task.delay("echo").get(timeout=30) and attempts("echo"))
        submit_task.delay("slow")
        eventually(lambda: agent.calls[-1]["intent"] == "slow" and attempts("slow"))
        eventually(lambda: attempts("slow")[0]["state"] == "STARTED")
        stack.kill(doomed)
        stack.workers("a")
        eventually(lambda: sorted(each["state"] for each in attempts("slow")) == ["FAILURE", "STARTED"])
        assert any("worker_lost" in (each["exception"] or "") for each in attempts("slow"))


def test_flowers_own_login_takes_the_place_of_reachs(stack):
    stack.configure(flower_password="open-sesame")
    with start(stack, "--basic_auth=ann:hers")[1] as flower:
        logins = (None, ("reach", "open-sesame"), ("ann", "hers"))
        assert [flower.get("/metrics", auth=login).status_code for login in logins] == [401, 401, 200]
