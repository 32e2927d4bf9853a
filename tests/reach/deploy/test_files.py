"""What `reach deploy` writes."""

import json
import os
import re
import shlex
import shutil
import subprocess
from functools import partial
from pathlib import Path

import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from reach import submit_task
from reach.deploy.services import label
from reach.local.fakes import Answer
from reach.local.stack import eventually
from reach.local.supervisor import reach
from reach_routing.common.limits import Limits
from reach_routing.fleet.source import Source
from reach_tasks.ledger import open_ledger
from tests.conftest import Cli

DEPLOY = Path(__file__).parents[3] / "deploy"
IDS = ["天气", "翻译", "a_b", "A-b", "a-b", "no", "1_000", "redis", "x" * 128, "x" * 127]
WORDS = "${HOME} $(id) $$ {{x}} '\"\\ #: \u2028\t\n no"
SECRETS = ["REDIS_PASSWORD", "POSTGRES_PASSWORD", "REACH_ADMIN_TOKEN", "REACH_FLOWER_PASSWORD", "REACH_AGENT_KEY"]


def agent(agent_id, **card):
    return {"agent_id": agent_id, "endpoint": "http://agent.example/", "capabilities": ["ask"], **card}


def read(path):
    """As YAML 1.1, like Kubernetes."""
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    return list(yaml.load_all(path))


def description(fleet_text):
    return Source("fleet", fleet_text.encode(), Limits()).data["agents"][0]["description"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("fleet"))
    cards = [agent(each) for each in IDS]
    cards[0] |= {"description": WORDS, "headers": {"X-Key": {"env": "REACH_AGENT_KEY"}}, "timeout_ms": 1000}
    cards[1] |= {"capabilities": [{"name": "translate", "timeout_ms": 600_500}]}
    cards[2] |= {"capabilities": ["ask", "think"], "endpoint": "http://localhost:9000/"}
    routes = [{"capability": "think", "targets": ["a_b"], "timeout_ms": 900_000}]
    (cli.folder / "reach.yaml").write_text(json.dumps({"agents": cards, "routes": routes}))
    (cli.folder / ".dockerignore").write_text("private\n!.env\n")
    shutil.copy(DEPLOY / "agents.py", cli.folder)
    cli.report = cli.json("deploy", "compose", "agents:Greeter")
    cli("deploy", "kubernetes", "agents:Greeter", "--namespace", "fleet")
    [cli.compose], cli.manifests = (read(cli.folder / "deploy" / f"{name}.yaml") for name in ("compose", "kubernetes"))
    return cli


def of_kind(written, kind):
    return {each["metadata"]["name"]: each for each in written.manifests if each["kind"] == kind}


def test_the_example_is_what_the_commands_write(cli):
    for name in ("reach.yaml", "agents.py"):
        shutil.copy(DEPLOY / name, cli.folder)
    commands = re.findall(r"^# +reach (deploy .*)", (DEPLOY / "reach.yaml").read_text(), re.M)
    files = {name for command in commands for name in cli.json(*shlex.split(command))["files"]}
    assert {"compose.yaml", "kubernetes.yaml"} < files
    for name in files:
        assert (cli.folder / name).read_text() == (DEPLOY / name).read_text(), f"run {commands} in deploy/"


def test_every_agent_has_a_pool_of_its_own_with_a_name_that_dns_takes(written):
    names = written.report["pools"]
    assert len(set(names.values())) == len(IDS) + 1
    for agent_id in IDS:
        pod = of_kind(written, "Deployment")[f"reach-{names[agent_id]}"]["spec"]["template"]
        command = ["reach", "worker", "--agent", agent_id, "--concurrency", "16"]
        assert written.compose["services"][names[agent_id]]["command"] == command
        assert (pod["spec"]["containers"][0]["command"], *pod["metadata"]["annotations"].values()) == (
            command,
            agent_id,
        )
        assert re.fullmatch(r"[a-z0-9-]{1,62}[a-z0-9]", f"keda-hpa-reach-{names[agent_id]}")
    assert label("weather-bot") == "weather-bot"


def test_a_pool_may_take_longer_to_stop_than_any_of_its_attempts(written):
    for agent_id, seconds in {"天气": 31, "翻译": 631, "a_b": 930, "no": 90, "greeter": 90}.items():
        name = written.report["pools"][agent_id]
        pod = of_kind(written, "Deployment")[f"reach-{name}"]["spec"]["template"]["spec"]
        assert pod["terminationGracePeriodSeconds"] == seconds
        assert written.compose["services"][name]["stop_grace_period"] == f"{seconds}s"


def test_a_secret_goes_only_where_it_is_needed_and_into_no_image(written):
    assert written.report["secrets"] == SECRETS
    for secret, name in (("REACH_AGENT_KEY", written.report["pools"]["天气"]), ("REACH_ADMIN_TOKEN", "gateway")):
        assert [each for each, service in written.compose["services"].items() if secret in str(service)] == [name]
        holders = [each for each, found in of_kind(written, "Deployment").items() if secret in str(found)]
        assert holders == [f"reach-{name}"]
    ignored = (written.folder / "deploy/agents.Dockerfile.dockerignore").read_text().split("\n")
    assert ignored.index("private") < ignored.index("!.env") < ignored.index("**/.env")
    assert ".env" in (written.folder / "deploy/.gitignore").read_text().split()


def test_only_agents_are_scaled_so_something_always_sweeps(written):
    scaled = [each["spec"]["scaleTargetRef"]["name"] for each in of_kind(written, "ScaledObject").values()]
    assert sorted(scaled) == sorted(f"reach-{name}" for name in written.report["pools"].values())
    fixed = {name: each["spec"].get("replicas") for name, each in of_kind(written, "Deployment").items()}
    assert fixed == {"reach-gateway": 2, "reach-flower": 1, "reach-control": 1} | dict.fromkeys(scaled)


def scaled_by(spec):
    """KEDA's Redis scaler gives the size of a key, of whichever type. Its formulas here are also Python."""
    server, sizes = open_ledger().server.client(), {}
    for trigger in spec["triggers"]:
        key = trigger["metadata"]["listName"]
        size = {b"zset": server.zcard, b"hash": server.hlen, b"none": server.llen}[server.type(key)]
        sizes[trigger["name"]] = size(key)
    return eval(spec["advanced"]["scalingModifiers"]["formula"], sizes)


def test_agents_that_share_a_service_are_served_by_it_and_the_busiest_scales_it(cli, stack):
    bots = {name: stack.agent(name, f"ask.{name}", Answer({}, after_s=30)) for name in ("map-a", "map-b", "web", "own")}
    stack.apply()
    cards = [agent(name) for name in bots]
    cards[0] |= {"timeout_ms": 200_000, "headers": {"X-Key": {"env": "REACH_AGENT_KEY"}}}
    (cli.folder / "reach.yaml").write_text(json.dumps({"agents": cards}))
    options = ["--share", "tools=map-*", "--share", "tools=web", "--share", "late=map-a", "--concurrency", 2]
    pools = cli.json("deploy", "compose", *options)["pools"]
    assert pools == {"own": "agent-own"} | dict.fromkeys(("map-a", "map-b", "web"), "agents-tools")
    cli("deploy", "kubernetes", *options)
    [compose], cli.manifests = (read(cli.folder / "deploy" / f"{name}.yaml") for name in ("compose", "kubernetes"))
    service, spec = compose["services"]["agents-tools"], of_kind(cli, "ScaledObject")["reach-agents-tools"]["spec"]
    assert service["stop_grace_period"] == "230s" and "REACH_AGENT_KEY" in service["environment"]
    kubernetes_validate.validate(of_kind(cli, "Deployment")["reach-agents-tools"], "1.33", strict=True)

    submit_task.delay_many([{"capability": f"ask.{name}"} for name in ["map-a"] * 3 + ["web"] * 5 + ["own"] * 9])
    assert (scaled_by(spec), spec["advanced"]["scalingModifiers"]["target"]) == (5, "2")
    stack.run(reach(*service["command"][1:]))
    eventually(lambda: [len(bot.calls) for bot in bots.values()] == [2, 0, 2, 0], 60)
    assert scaled_by(spec) == 5
    cli(*service["healthcheck"]["test"][2:])
    assert "did you mean web?" in cli("deploy", "compose", "--share", "tools=wab", status=1).stderr
    assert "tools=search,maps" in cli("deploy", "compose", "--share", "web", status=2).stderr


def test_a_scaler_counts_every_priority_and_what_is_running_but_not_what_is_held(written, stack):
    spec = of_kind(written, "ScaledObject")[f"reach-{written.report['pools']['天气']}"]["spec"]

    metric = partial(scaled_by, spec)
    bot = stack.agent("天气", "ask", Answer({}, after_s=30), max_concurrency=5)
    stack.apply()
    assert metric() == 0
    for count, priority in enumerate(["low", "normal", "high", "low", "high", "low"], 1):
        submit_task.delay("ask", {}, priority=priority)
        assert metric() == min(count, 5)
    stack.workers("天气", concurrency=2)
    eventually(lambda: len(bot.calls) == 2)
    assert metric() == 5


def test_the_manifests_fit_the_schemas_of_kubernetes(written):
    for manifest in [*written.manifests, *read(DEPLOY / "kubernetes.yaml")]:
        if not manifest["apiVersion"].startswith("keda.sh"):
            kubernetes_validate.validate(manifest, "1.33", strict=True)
    assert description(of_kind(written, "ConfigMap")["reach-fleet"]["data"]["reach.yaml"]) == WORDS


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")
def test_compose_takes_the_file_and_has_no_default_password(written):
    def config(secrets):
        command = ["docker-compose", "-f", "deploy/compose.yaml", "config", "--format", "json"]
        env = {"PATH": os.environ["PATH"], "HOME": str(written.folder)} | dict.fromkeys(secrets, "s3cret")
        return subprocess.run(command, cwd=written.folder, env=env, capture_output=True, text=True, timeout=120)

    done = config(SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    project = json.loads(done.stdout)
    assert description(project["configs"]["fleet"]["content"].replace("$$", "$")) == WORDS  # its output is escaped too
    published = {name: each["ports"][0]["host_ip"] for name, each in project["services"].items() if "ports" in each}
    assert published == {"gateway": "127.0.0.1", "flower": "127.0.0.1"}
    build = project["services"]["agent-greeter"]["build"]
    assert Path(build["context"]) == written.folder and (written.folder / build["dockerfile"]).is_file()
    for secret in SECRETS:
        refused = config(set(SECRETS) - {secret})
        assert refused.returncode and secret in refused.stderr


def test_an_agent_on_loopback_gets_a_warning(written):
    [warning] = written.report["warnings"]
    assert warning.startswith("a_b is at http://localhost:9000/")


@pytest.mark.parametrize(
    ("fleet", "complaint"),
    [
        ({"routes": [{"capability": "greet", "targets": ["greeter"]}]}, "line 1: .*unknown agent greeter"),
        ({"revision": 3}, "revision: remove this line"),
        ({}, "compose.yaml is not from `reach deploy`"),
    ],
)
def test_a_mistake_changes_no_file(cli, fleet, complaint):
    (cli.folder / "reach.yaml").write_text(json.dumps(fleet))
    (cli.folder / "compose.yaml").write_text("mine")
    assert re.search(complaint, cli("deploy", "compose", "--out", ".", status=2).stderr)
    assert (cli.folder / "compose.yaml").read_text() == "mine"
    assert len(list(cli.folder.iterdir())) == 2


@pytest.mark.parametrize(
    ("given", "url"), [("volume", "/files"), ("s3://bucket/fleet", "s3://bucket/fleet"), ("none", None)]
)
def test_the_gateway_and_every_pool_share_the_files(cli, given, url):
    (cli.folder / "reach.yaml").write_text(json.dumps({"agents": [agent("a")]}))
    for kind in ("compose", "kubernetes"):
        cli("deploy", kind, "--files", given)
    [compose], cli.manifests = (read(cli.folder / "deploy" / f"{name}.yaml") for name in ("compose", "kubernetes"))
    for name in ("gateway", "control", "agent-a"):
        service = compose["services"][name]
        [container] = of_kind(cli, "Deployment")[f"reach-{name}"]["spec"]["template"]["spec"]["containers"]
        values = {each["name"]: each.get("value") for each in container["env"]}
        assert service["environment"].get("REACH_FILES_URL") == values.get("REACH_FILES_URL") == url
        is_mounted = {"name": "files", "mountPath": "/files"} in container["volumeMounts"]
        assert ("files:/files" in service.get("volumes", ())) == is_mounted == (given == "volume")
    assert ("reach-files" in of_kind(cli, "PersistentVolumeClaim")) == (given == "volume")


def test_by_default_kubernetes_needs_no_shared_volume_and_compose_has_one(written):
    assert "ReadWriteMany" not in json.dumps(written.manifests) and not of_kind(written, "PersistentVolumeClaim")
    assert written.compose["services"]["gateway"]["volumes"] == ["files:/files"]
