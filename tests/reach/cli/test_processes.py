"""The commands that start other processes: `demo`, `up`, Flower and the bare `worker`."""

import os
import re
import signal
import socket
import stat
import subprocess
import sys
import uuid
from contextlib import suppress

import httpx
import psutil
import pytest
from dotenv import dotenv_values
from redis import Redis

from reach import ReachError, submit_task
from reach.local import redis_server
from reach.local.listening import free_port, is_open
from reach.local.supervisor import reach, spawn
from reach.testing import FakeAgent, eventually
from reach_tasks.fleet import changing
from reach_tasks.ledger import open_ledger


@pytest.fixture
def offspring(monkeypatch, tmp_path):
    """Finds what a test has started, even orphans: by a mark in the environment, or for Redis, by its folder."""
    monkeypatch.setenv("STARTED_BY_TEST", mark := uuid.uuid4().hex)

    def is_ours(environ, cwd, **_):
        return (environ or {}).get("STARTED_BY_TEST") == mark or (cwd or "").startswith(f"{tmp_path}{os.sep}")

    def find(word=""):
        everything = psutil.process_iter(["environ", "cwd", "cmdline"])
        return [each for each in everything if is_ours(**each.info) and word in " ".join(each.info["cmdline"] or ())]

    yield find
    for process in find():
        with suppress(psutil.NoSuchProcess):
            process.kill()


def test_the_demo_shows_what_happened_and_leaves_nothing_behind(cli, offspring, tmp_path, monkeypatch):
    (tmp_path / "tasks.py").write_text("raise SystemExit('the demo imported the user’s own tasks.py')")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    said = cli("demo").stdout
    for shown in (
        "weather-v2 +3 .*retryable",
        "weather-v2 +blocked",
        "worker_lost",
        r"(?s)\[kill -9\].*\[reset.*Pack a coat.*no\s+rain",
        "book +a person .*resume",
        '"booked"',
    ):
        assert re.search(shown, said), said
    assert (offspring(), [path.name for path in tmp_path.iterdir()]) == ([], ["tasks.py"])


def test_up_guards_its_ports_restarts_what_dies_and_stops_everything(cli, offspring, tmp_path, request):
    request.addfinalizer((agent := FakeAgent()).close)
    (tmp_path / "reach.yaml").write_text(f"agents: [{{agent_id: bot, endpoint: '{agent.url}', capabilities: [echo]}}]")
    log = tmp_path / "up.log"
    up = spawn(reach("up"), log, cwd=tmp_path)
    eventually(lambda: "Reach is up" in log.read_text() or up.poll() is not None, 120)
    state, local = tmp_path / ".reach", dotenv_values(tmp_path / ".reach" / "env")
    assert (stat.S_IMODE(state.stat().st_mode), (state / ".gitignore").read_text()) == (0o700, "*\n")
    assert "already running" in cli("up", status=1).stderr
    task = cli.json("submit", "echo", "--params", '{"word": "s3cret"}', "--wait")

    gateway, flower = (f"http://127.0.0.1:{local[name]}" for name in ("GATEWAY_PORT", "FLOWER_PORT"))
    with httpx.Client(timeout=60) as http:
        assert {http.get(url).status_code for url in (f"{gateway}/v1/tasks", flower, f"{flower}/metrics")} == {401}
        token = {"Authorization": f"Bearer {local['REACH_ADMIN_TOKEN']}"}
        assert http.get(f"{gateway}/v1/tasks/{task['task_id']}", headers=token).json() == task
        assert http.get(flower, auth=("reach", local["REACH_FLOWER_PASSWORD"])).status_code == 200
    sockets = [each for process in offspring() for each in process.net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in sockets] == ["127.0.0.1"] * 3

    with Redis.from_url(local["REACH_REDIS_URL"]) as server:
        assert server.config_get("appendfsync") == {"appendfsync": "always"}

    [redis], [pool] = offspring("-server"), offspring("--every-remote")
    redis.kill()
    pool.kill()
    eventually(lambda: log.read_text().count("restarting it") >= 2)
    eventually(
        lambda: subprocess.run(reach("status", task["task_id"]), cwd=tmp_path, capture_output=True).returncode == 0
    )
    assert cli.json("submit", "echo", "--wait")["status"] == "SUCCEEDED"

    os.kill(up.pid, signal.SIGINT)
    assert (up.wait(60), offspring()) == (0, [])
    assert "s3cret" not in "".join(path.read_text() for path in (log, *(state / "logs").iterdir()))


def test_two_folders_that_come_up_at_once_each_get_their_own_gateway(offspring, tmp_path):
    def come_up(folder):
        """Both remember the same ports, as when each has run alone."""
        (state := folder / ".reach").mkdir(parents=True)
        (state / "env").write_text(remembered)
        spawn(reach("up"), folder / "up.log", cwd=folder)

    remembered = f"GATEWAY_PORT={free_port()}\nFLOWER_PORT={free_port()}\n"
    folders = [tmp_path / name for name in "ab"]
    for folder in folders:
        come_up(folder)
    eventually(lambda: all("Reach is up" in (folder / "up.log").read_text() for folder in folders), 120)
    for local in (dotenv_values(folder / ".reach" / "env") for folder in folders):
        token = {"Authorization": f"Bearer {local['REACH_ADMIN_TOKEN']}"}
        assert httpx.get(f"{local['REACH_PUBLIC_URL']}/v1/tasks", headers=token, timeout=60).status_code == 200
        login = ("reach", local["REACH_FLOWER_PASSWORD"])
        assert httpx.get(local["REACH_FLOWER_URL"], auth=login, timeout=60).status_code == 200


@pytest.mark.skipif(sys.platform != "linux", reason="other systems hand out ports in turn")
def test_a_free_port_is_given_to_nobody_else_while_its_server_starts():
    def any_port():
        with socket.create_server(("127.0.0.1", 0)) as server:
            return server.getsockname()[1]

    ours = {free_port() for _ in range(100)}
    assert len(ours) == 100 and ours.isdisjoint(any_port() for _ in range(2000))


def test_a_folder_keeps_the_kind_of_server_that_wrote_its_data(tmp_path, monkeypatch):
    def server_for(folder):
        return redis_server.command(tmp_path / folder, 1, "password")[0]

    monkeypatch.setenv("PATH", str(tmp_path))
    (valkey := tmp_path / "valkey-server").touch(0o700)
    assert server_for("old") == str(valkey)
    (redis := tmp_path / "redis-server").touch(0o700)
    assert (server_for("old"), server_for("new")) == (str(valkey), str(redis))
    redis.unlink()
    with pytest.raises(ReachError, match="redis-server wrote this folder's data"):
        server_for("new")


def test_celerys_own_flower_command_listens_on_loopback(stack):
    port = free_port()
    flower = stack.run([sys.executable, "-m", "celery", "-A", "reach", "flower", f"--port={port}"], "flower")
    eventually(lambda: is_open(port), 60)
    sockets = psutil.Process(flower.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]


def test_a_bare_worker_follows_the_fleet_and_its_pools_die_with_it(stack, offspring):
    def serves(agent_id):
        return open_ledger().agents.workers(agent_id)

    supervisor = stack.run(reach("worker"), "every")
    eventually(lambda: offspring("--every-remote"), 60)
    stack.agent("late", "echo")
    stack.apply()
    assert submit_task.delay("echo").get(timeout=60)["agent_id"] == "late"
    changing.unregister(open_ledger(), "late", "the test")
    eventually(lambda: not serves("late"), 60)
    supervisor.kill()
    eventually(lambda: not offspring(), 60)
