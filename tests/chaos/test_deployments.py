"""Redis as people really run it: behind Sentinel, behind TLS, and with workers whose clocks are wrong."""

import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress

import pytest
import redis

from reach import ReachError, get_task, submit_task
from reach.local.listening import free_port, is_open
from reach.local.redis_server import program
from reach.testing import Answer, eventually
from reach_tasks.fleet import pausing
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import reading
from reach_tasks.reports import overview

PASSWORD = "p@ss/word"
IN_URL = "p%40ss%2Fword"


def start_server(stack, port, lines, *options):
    folder = stack.folder / f"server-{port}"
    folder.mkdir(exist_ok=True)
    (folder / "conf").write_text("\n".join(["bind 127.0.0.1", *lines]))
    process = stack.run([program(), str(folder / "conf"), *options], f"redis-{port}", folder)
    eventually(lambda: is_open(port))
    return process


class Replicated:
    """A master, two replicas and a sentinel."""

    def __init__(self, stack):
        self.ports, watcher = [free_port() for _ in range(3)], free_port()
        common = ["appendonly yes", f"requirepass {PASSWORD}", f"masterauth {PASSWORD}", "repl-diskless-sync-delay 0"]
        self.processes = [
            start_server(stack, port, [f"port {port}", *common, f"replicaof 127.0.0.1 {self.ports[0]}" * bool(place)])
            for place, port in enumerate(self.ports)
        ]
        self.servers = [redis.Redis(port=port, password=PASSWORD) for port in self.ports]
        eventually(lambda: all(each.info()["master_link_status"] == "up" for each in self.servers[1:]))
        watch = [f"monitor mymaster 127.0.0.1 {self.ports[0]} 1", f"auth-pass mymaster {PASSWORD}"]
        watch += ["down-after-milliseconds mymaster 2000", "failover-timeout mymaster 5000"]
        lines = [f"port {watcher}", "requirepass other", *(f"sentinel {line}" for line in watch)]
        start_server(stack, watcher, lines, "--sentinel")
        sentinel = redis.Redis(port=watcher, password="other")
        eventually(lambda: [each["master-link-status"] for each in sentinel.sentinel_slaves("mymaster")] == ["ok"] * 2)
        # The first sentinel in the URL is down.
        url = ";".join(f"sentinel://:{IN_URL}@127.0.0.1:{port}/0" for port in (free_port(), watcher))
        stack.configure(redis_url=url, sentinel_password="other")

    def replicate(self, on):
        for replica in self.servers[1:]:
            replica.config_set("masterauth", PASSWORD if on else "wrong")
        if not on:
            self.servers[0].client_kill_filter(_type="replica")


def patiently(action):
    def once():
        with suppress(ReachError):
            return action()

    return eventually(once, 60)


def test_a_sentinel_failover_loses_only_unreplicated_writes_and_repeats_no_payment(stack):
    cluster = Replicated(stack)
    work = stack.agent("work", "work", Answer({}, after_s=0.05))
    bank = stack.agent("bank", {"name": "pay", "at_most_once": True})
    stack.start()
    pausing.set_paused(open_ledger(), "bank", True)
    replicated = [
        submit_task.delay(name, {"n": n}) for name, count in (("pay", 6), ("work", 300)) for n in range(count)
    ]
    eventually(lambda: work.calls)
    cluster.servers[0].set("mark", 1)
    eventually(lambda: all(each.get("mark") for each in cluster.servers[1:]))

    cluster.replicate(False)
    unreplicated = submit_task.delay("work")
    pausing.set_paused(open_ledger(), "bank", False)
    eventually(lambda: overview.agents(open_ledger())[0]["running"])
    time.sleep(0.5)
    assert bank.calls == []  # their claims have reached no replica
    stack.kill(cluster.processes[0])
    cluster.replicate(True)

    patiently(lambda: pausing.set_paused(open_ledger(), "bank", False) or True)
    assert {each.get(timeout=90)["status"] for each in replicated} == {"SUCCEEDED"}
    assert Counter(call["params"]["n"] for call in bank.calls) == dict.fromkeys(range(6), 1)
    with pytest.raises(ReachError, match="task_not_found"):
        get_task(unreplicated.id)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_tls_with_a_password_and_a_certificate_that_is_checked(stack, cli):
    key, certificate, port = stack.folder / "key.pem", stack.folder / "cert.pem", free_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run(
        [*make.split(), "-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    lines = ["port 0", f"tls-port {port}", f"tls-cert-file {certificate}", f"tls-key-file {key}", "tls-auth-clients no"]
    start_server(stack, port, [*lines, "appendonly yes", f"requirepass {PASSWORD}"])
    for url, cause in [
        (f"rediss://:{IN_URL}@localhost:{port}/0", "CERTIFICATE_VERIFY_FAILED"),
        (f"rediss://:{IN_URL}@127.0.0.1:{port}/0?ssl_ca_certs={certificate}", "mismatch"),
        (f"rediss://:wrong@localhost:{port}/0?ssl_ca_certs={certificate}", "password"),
    ]:
        stack.configure(redis_url=url)
        with pytest.raises(ReachError, match=cause) as refusal:
            submit_task.delay("x")
        assert IN_URL not in str(refusal.value)
    stack.configure(redis_url=f"rediss://:{IN_URL}@localhost:{port}/0?ssl_ca_certs={certificate}")
    stack.agent("a", "x", Answer(status=503), "fine")
    stack.start()
    assert submit_task.delay("x").get(timeout=30)["result"] == "fine"


def test_workers_whose_clocks_are_an_hour_off(stack):
    def answer(call):
        return Answer(after_s=5) if call["params"]["n"] < 2 else Answer(status=503) if call["attempt"] < 3 else "done"

    agent = stack.agent("a", "x", answer)
    stack.apply(retry_policy={"backoff_base_ms": 400}, circuit_breaker={"failure_threshold": 100})
    for offset in (3600, -3600):
        skewed = (
            f"import time, time_machine; time_machine.travel(time.time() + {offset}).start(); import reach.__main__"
        )
        stack.run([sys.executable, "-c", skewed, "worker", "--agent", "a", "-c", "2"])
    eventually(lambda: overview.agents(open_ledger())[0]["workers"] == 2, 60)
    tasks = [each.get(timeout=60) for each in [submit_task.delay("x", {"n": n}, deadline_ms=60_000) for n in range(12)]]
    assert [task["steps"]["main"]["attempts"] for task in tasks] == [1, 1, *[3] * 10]
    events = [event for task in tasks for event in reading.events(open_ledger(), task["task_id"])]
    assert len({event["worker"] for event in events if event["type"] == "started"}) == 2
    assert all(abs(event["at"] / 1000 - time.time()) < 600 for event in events)
    for n in range(2, 12):
        first, second, _ = (call.at for call in agent.calls if call["params"]["n"] == n)
        assert second - first >= 0.19  # a fast clock does not skip the backoff
