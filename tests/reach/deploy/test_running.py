"""The services of deploy/compose.yaml as plain processes, and the manual's upgrade and restore on them.

Each runs its own command line, health check and environment. Only addresses and folders are changed, to loopback,
free ports and a temporary folder. PostgreSQL is this machine's, in place of its image.
"""

import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import httpx
import psycopg
import pytest
from ruamel.yaml import YAML

from reach import ReachClient
from reach.local.fakes import Answer, FakeAgent
from reach.local.listening import free_port
from reach.local.stack import eventually
from reach.local.supervisor import spawn
from tests.archives import POSTGRES, Postgres

DEPLOY = Path(__file__).parents[3] / "deploy"
COMPOSE = YAML(typ="safe").load(DEPLOY / "compose.yaml")
SERVICES = COMPOSE["services"]
MANUAL = (DEPLOY.parent / "docs/guides/deploy.md").read_text()
POOLS = ["agent-greeter", "agent-weather-bot", "control"]


class Project:
    def __init__(self, folder, archive):
        self.folder, self.weather, self.running, self.started = folder, FakeAgent(), {}, []
        names = (
            "REDIS_PASSWORD",
            "POSTGRES_PASSWORD",
            "REACH_ADMIN_TOKEN",
            "REACH_FLOWER_PASSWORD",
            "REACH_AGENT_WEATHER_KEY",
        )
        self.dotenv = {name: secrets.token_hex(24) for name in names}
        self.places = {port: str(free_port()) for port in ("6379", "8787", "5555")} | {
            "0.0.0.0": "127.0.0.1",
            "@postgres:": "@127.0.0.1:",
            "5432": str(archive.port),
            "@redis:": "@127.0.0.1:",
            "//gateway:": "//127.0.0.1:",
            "/data": f"{folder}/data",
            "/etc/reach": str(folder),
            "/tmp/": f"{folder}/",
            "http://weather.example.com/run": self.weather.url,
        }
        (folder / "data").mkdir()
        (folder / "agents.py").write_text((DEPLOY / "agents.py").read_text())
        (folder / "reach.yaml").write_text(self.local(COMPOSE["configs"]["fleet"]["content"]))
        self.url = self.local("http://127.0.0.1:8787")
        self.http = httpx.Client(base_url=self.url, timeout=90)
        self.http.headers["Authorization"] = f"Bearer {self.dotenv['REACH_ADMIN_TOKEN']}"

    def local(self, text):
        text = re.sub("|".join(map(re.escape, self.places)), lambda found: self.places[found[0]], text)
        return re.sub(r"\$\$|\$\{(\w+):([?-])(.*?)}", self._variable, text)

    def _variable(self, found):
        return "$" if not found[1] else self.dotenv[found[1]] if found[2] == "?" else found[3]

    def env(self, name):
        own = {key: self.local(value) for key, value in SERVICES[name]["environment"].items()}
        return own | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(self, name, *command):
        words = [self.local(word) for word in command]
        return subprocess.run(words, env=self.env(name), cwd=self.folder, capture_output=True, text=True, timeout=120)

    def must(self, name, *command):
        done = self.run(name, *command)
        assert done.returncode == 0, done.stdout + done.stderr

    def is_healthy(self, name):
        return self.run(name, *SERVICES[name]["healthcheck"]["test"][1:]).returncode == 0

    def up(self, *names):
        for name in names:
            command = [self.local(word) for word in SERVICES[name]["command"]]
            self.running[name] = spawn(command, self.folder / f"{name}.log", self.env(name), self.folder)
            self.started.append(self.running[name])
        for name in names:
            eventually(lambda name=name: self.running[name].poll() is not None or self.is_healthy(name), 120)
            assert self.running[name].poll() is None, (self.folder / f"{name}.log").read_text()

    def stop(self, *names):
        for name in names:
            self.running[name].terminate()
        for name in names:
            self.running[name].wait(int(SERVICES[name]["stop_grace_period"].removesuffix("s")))

    def submit(self, **task):
        return self.http.post("/v1/tasks", json=task).raise_for_status().json()["task_id"]

    def end_of(self, task_id):
        return self.http.get(f"/v1/tasks/{task_id}?wait=60").raise_for_status().json()

    def follow(self, start, stdin=None):
        """Run the manual's script for Redis's container that starts so."""
        command = ["sh", "-c", self.local(re.search(rf"redis sh -c '({start}.*?)'", MANUAL)[1])]
        subprocess.run(command, env=self.env("redis"), input=stdin, check=True, timeout=120)


@pytest.fixture(scope="module")
def archive():
    if not POSTGRES:
        pytest.skip("needs PostgreSQL's server")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def project(tmp_path_factory, archive):
    if not (shutil.which("redis-server") and shutil.which("redis-cli")):
        pytest.skip("the Redis image's commands need redis-server and redis-cli on PATH")
    project, done = Project(tmp_path_factory.mktemp("compose"), archive), {"postgres"}
    try:
        while waiting := SERVICES.keys() - done:
            ready = {name for name in waiting if SERVICES[name].get("depends_on", {}).keys() <= done}
            if "apply" in ready:
                project.must("apply", *SERVICES["apply"]["command"])
            project.up(*ready - {"apply"})
            done |= ready
        yield project
    finally:
        for process in project.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        project.weather.close()


def test_the_services_start_in_their_order_and_run_a_workflow(project):
    with ReachClient(project.url, project.dotenv["REACH_ADMIN_TOKEN"]) as client:
        task_id = project.submit(workflow="morning", params={"city": "Oslo", "name": "Ada"})
        assert project.end_of(task_id)["result"] == client.call("greet", {"name": "Ada"}) == "Good morning, Ada."
    assert project.weather.calls[0].headers["authorization"] == project.dotenv["REACH_AGENT_WEATHER_KEY"]
    flower = project.local("http://127.0.0.1:5555/")
    passwords = ("", project.dotenv["REACH_FLOWER_PASSWORD"])
    assert [httpx.get(flower, auth=("reach", each), timeout=60).status_code for each in passwords] == [401, 200]
    assert "NOAUTH" in project.run("redis", "redis-cli", "-p", "6379", "ping").stdout
    [redis] = [each for each in project.http.get("/v1/doctor?capability=greet").json() if each["subject"] == "Redis"]
    assert redis["level"] == "ok" and "syncs every write" in redis["cause"]


def test_kubernetes_runs_the_same_command_lines():
    manifests = YAML(typ="safe").load_all(DEPLOY / "kubernetes.yaml")
    pods = [each["spec"]["template"] for each in manifests if "template" in each.get("spec", {})]
    assert {
        pod["metadata"]["labels"]["app.kubernetes.io/component"]: pod["spec"]["containers"][0]["command"]
        for pod in pods
    } == {name: [word.replace("$$", "$") for word in each["command"]] for name, each in SERVICES.items()}


def test_replacing_every_process_with_work_in_flight_loses_and_repeats_nothing(project):
    release = threading.Event()
    project.weather.calls.clear()
    project.weather.answers(lambda _: release.wait(120) and Answer({}, after_s=0.3))
    task_ids = [project.submit(workflow="morning", params={"city": "Oslo", "name": "Ada"}) for _ in range(40)]
    approval = project.submit(steps=[{"id": "a", "capability": "greet", "approval": True}], params={"name": "Bo"})
    eventually(lambda: project.weather.in_flight == 16)
    project.running["agent-weather-bot"].terminate()
    eventually(lambda: not project.is_healthy("agent-weather-bot"), 60)
    release.set()
    project.running["agent-weather-bot"].wait(60)
    project.stop("gateway", "flower", "agent-greeter", "control")
    assert len(project.weather.calls) == 16
    project.stop("redis")
    assert not project.is_healthy("control")
    project.must("control", *SERVICES["control"]["healthcheck"]["test"][1:], "--or-redis-is-away")

    project.up("redis")
    project.up("gateway", *POOLS)
    [handover] = project.http.get("/v1/handovers").json()
    project.http.post(f"/v1/handovers/{handover['handover_id']}/resume", json={}).raise_for_status()
    assert {project.end_of(each)["status"] for each in [*task_ids, approval]} == {"SUCCEEDED"}
    assert Counter(call["task_id"] for call in project.weather.calls) == Counter(task_ids)


def test_a_restore_by_the_manual_does_not_repeat_a_call_made_after_the_backup(project, archive):
    def reach(*words):
        project.must("gateway", "reach", *words)

    project.weather.answers({}).calls.clear()
    kept = project.end_of(project.submit(capability="greet", params={"name": "Cy"}))
    project.stop("agent-weather-bot")
    paid, unpaid = (project.submit(capability="weather.query", params={"n": n}) for n in range(2))
    project.follow("REDISCLI_AUTH")
    project.http.post(f"/v1/tasks/{unpaid}/cancel").raise_for_status()
    project.up("agent-weather-bot")
    assert project.end_of(paid)["status"] == "SUCCEEDED"
    later = project.submit(capability="greet", params={"name": "Di"})
    with psycopg.connect(archive.url, autocommit=True) as sql:
        eventually(lambda: sql.execute("SELECT 1 FROM tasks WHERE task_id = %s", [later]).fetchone())
    backup = archive.tool("pg_dump", "-Fc")

    project.stop("gateway", *POOLS)
    project.stop("redis")
    project.follow("cd /data", (project.folder / "backup.rdb").read_bytes())
    project.up("redis")
    archive.tool("pg_restore", "--clean", "--if-exists", "--single-transaction", stdin=backup)
    reach("pause", "weather-bot")
    project.up("gateway", "agent-weather-bot")
    assert project.end_of(kept["task_id"]) == kept
    assert project.end_of(later)["result"] == "Good morning, Di."  # only the archive has it
    assert project.http.get(f"/v1/tasks/{paid}").json()["status"] in ("DISPATCHED", "ROUTING", "WAITING")
    reach("cancel", paid)
    reach("resume", "weather-bot")
    assert project.end_of(unpaid)["status"] == "SUCCEEDED"
    assert [call["task_id"] for call in project.weather.calls] == [paid, unpaid]
