"""Redis as hosted services run it: an ACL user, any URL, and a replica behind one address."""

import re
import signal
import tempfile
import time

import httpx
import pytest
import redis
from celery import Celery

from reach import ReachError, submit_task
from reach.local.listening import free_port, is_open
from reach.local.supervisor import reach
from reach.testing import eventually
from reach_tasks.ledger import location, open_ledger, rights
from reach_tasks.ledger.connection import Connection
from reach_tasks.reports import doctor
from tests.chaos.test_deployments import IN_URL, PASSWORD, start_server
from tests.e2e.manual.pages import ROOT

PAY = {"name": "pay", "at_most_once": True}


def manuals_rule():
    return re.search(r"ACL SETUSER reach on >PASSWORD (.*)", (ROOT / "docs/guides/hosting.md").read_text())[1].split()


def admin_of(stack):
    return redis.Redis.from_url(location.url(), decode_responses=True)


def sign_in(stack, admin, *rule):
    admin.execute_command("ACL", "SETUSER", "reach", "reset", "on", ">pw", *rule)
    stack.configure(redis_url=f"redis://reach:pw@127.0.0.1:{stack.redis_port}/0")


def start_flower(stack):
    stack.configure(flower_password="open-sesame")
    process = stack.run(reach("flower", "--port", port := free_port()), "flower")
    eventually(lambda: is_open(port), 60)
    return process, httpx.Client(base_url=f"http://127.0.0.1:{port}", auth=("reach", "open-sesame"), timeout=30)


def test_the_manuals_rule_is_enough_and_the_check_asks_for_all_that_is_used(stack, cli):
    admin = admin_of(stack)
    with Celery(broker=location.url(), backend=location.url(), set_as_current=False) as theirs:
        sign_in(stack, admin, *manuals_rule())
        assert rights.missing(Connection().unchecked_client) == []
        checked = " ".join(rights.COMMANDS.values()).split()
        sign_in(stack, admin, *manuals_rule(), "-@all", "+multi", "+exec", *(f"+{command}" for command in checked))
        stack.agent("a", ["echo", PAY])
        workers = [*stack.start(), stack.control(), stack.gateway()]
        assert submit_task.delay("pay", session_id="s").get(timeout=30)["status"] == "SUCCEEDED"
        sent = theirs.send_task("reach.submit_task", kwargs={"capability": "echo"}, queue="reach.control")
        assert sent.get(timeout=30)["status"] == "SUCCEEDED"
        del sent
    with start_flower(stack)[1] as flower:
        eventually(lambda: len(flower.get("/api/workers?refresh=1").json()) == 2)
    cli("doctor", "--check")
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.wait(30)
    denied = {each["object"] for each in admin.acl_log()}
    assert denied - {"config|get", "client|setinfo"} == set()  # `doctor` and redis-py can do without


def test_every_command_of_the_scripts_is_checked():
    scripts = "\n".join(path.read_text() for path in (ROOT / "tasks/reach_tasks/ledger/lua").rglob("*.lua"))
    used = set(re.findall(r"\bcall\w*\('([A-Z]+)'", scripts))
    assert "HSET" in used
    assert used - set(" ".join(rights.COMMANDS.values()).split()) == set()


def test_each_missing_right_is_named_and_nothing_is_written(stack, cli):
    admin, rule = admin_of(stack), manuals_rule()
    for right in [each for each in rule if each[0] in "~&"]:
        sign_in(stack, admin, *(each for each in rule if each != right))
        assert rights.missing(Connection().unchecked_client) == [right]
    for command in " ".join(rights.COMMANDS.values()).lower().split():
        sign_in(stack, admin, *rule, f"-{command}")
        assert rights.missing(Connection().unchecked_client) == [f"+{command}"]
    for command in ("multi", "exec"):
        sign_in(stack, admin, *rule, f"-{command}")
        assert f"+{command}" in rights.missing(Connection().unchecked_client)

    sign_in(stack, admin, "~*", "+@all", "-@dangerous")
    for words in (["submit", "x"], ["worker", "--control"], ["doctor", "--check"]):
        done = cli(*words, status=1)
        assert re.search(r"commands\s+and\s+channels.*\+info\s+&/0\.reach\.pidbox", done.stdout + done.stderr, re.S)
    assert admin.dbsize() == 0


def test_a_right_that_is_taken_away_later_is_an_outage_after_which_the_task_may_exist(stack):
    admin = admin_of(stack)
    sign_in(stack, admin, *manuals_rule())
    stack.agent("a", "echo")
    stack.apply()
    admin.execute_command("ACL", "SETUSER", "reach", "resetchannels")
    with pytest.raises(ReachError, match=r"store_unavailable.*may"):
        submit_task.delay("echo")


@pytest.mark.parametrize(
    "form",
    [
        "redis://127.0.0.1:{port}/5?db=3&username=app&password={password}&decode_responses=True&protocol=3&timeout=1",
        "unix://app:{password}@{socket}?db=3&client_name=shop&socket_keepalive=true",
    ],
    ids=["query", "unix"],
)
def test_a_url_means_the_same_to_the_ledger_celery_and_flower(stack, form):
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        port, socket = free_port(), f"{folder}/redis.sock"
        users = ["user default off", f"user app on >{PASSWORD} ~* &* +@all"]
        start_server(stack, port, [f"port {port}", f"unixsocket {socket}", "appendonly yes", *users])
        stack.configure(redis_url=form.format(port=port, socket=socket, password=IN_URL))
        stack.agent("a", "echo")
        stack.start()
        assert submit_task.delay("echo").get(timeout=30)["status"] == "SUCCEEDED"
        process, flower = start_flower(stack)
        with flower:
            eventually(lambda: flower.get("/api/workers?refresh=1").json())
            assert flower.get("/api/queues/length").json()["active_queues"] == [
                {"name": "reach.agent.a", "messages": 0}
            ]
            shown = flower.get("/broker").raise_for_status().text + stack.log_of(process)
        assert IN_URL not in shown and PASSWORD not in shown
        assert list(open_ledger().server.client().info("keyspace")) == ["db3"]


@pytest.mark.parametrize(
    "url", ["http://127.0.0.1", "unix://", "redis://:12/secret@127.0.0.1", "redis://:secret@127.0.0.1?bd=3"]
)
def test_a_bad_url_is_refused_without_its_password(stack, url):
    stack.configure(redis_url=url)
    with pytest.raises(ReachError, match="invalid_settings") as refusal:
        location.connection_options()
    assert "secret" not in str(refusal.value)


def test_a_payment_waits_for_a_replica_that_info_shows(stack, monkeypatch):
    admin, port = admin_of(stack), free_port()
    admin.config_set("repl-diskless-sync-delay", 0)
    lines = [f"port {port}", f"replicaof 127.0.0.1 {stack.redis_port}"]
    replica = start_server(stack, port, [*lines, f"masterauth {location.connection_options()['password']}"])
    bank = stack.agent("bank", PAY)
    stack.start()
    assert submit_task.delay("pay").get(timeout=30)["status"] == "SUCCEEDED"
    eventually(lambda: admin.info("replication").get("slave0", {}).get("state") == "online")
    assert any("failover has a loss window" in finding["cause"] for finding in doctor.diagnose(open_ledger()))

    stack.kill(replica, signal.SIGSTOP)
    second = submit_task.delay("pay")
    stack.wait(second.id, "RUNNING")
    time.sleep(1.2)
    assert len(bank.calls) == 1
    stack.kill(replica, signal.SIGCONT)
    assert second.get(timeout=30)["status"] == "SUCCEEDED"

    stack.kill(replica)
    eventually(lambda: not admin.info("replication")["connected_slaves"])
    assert not open_ledger().server.is_durable()  # it may be back in a moment
    monkeypatch.setattr("reach_tasks.ledger.server._RECONNECT_S", 0)
    eventually(open_ledger().server.is_durable)
