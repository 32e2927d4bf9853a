"""Every block of the manual is run: the tutorial on a stack of its own, and the other pages on the README's."""

import os
import re
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import jsonschema_rs
import pytest
from dotenv import dotenv_values
from ruamel.yaml import YAML

from reach import submit_task
from reach.local.listening import free_port
from reach.testing import FakeAgent, eventually
from reach_tasks.ledger import close_ledger
from tests.e2e.manual.pages import PAGES, ROOT, blocks, commands, title
from tests.e2e.manual.reader import NOT_RUN, Reader
from tests.reach.cli.inline import reach, reach_json
from tests.tasks.usage.model_server import says

DOCS = ROOT / "docs"
GUIDES = DOCS / "guides"
#: These tests run every command in these pages, and check what it does.
RUN_ELSEWHERE = {
    "tests/reach/console/test_chat.py": ["examples/chat"],
    "tests/e2e/manual/test_prompts.py": ["examples/prompts"],
    "tests/tasks/lifecycle/test_examples.py": [
        "examples/quotes",
        "examples/refund",
        "examples/review",
        "examples/support",
        "examples/research",
    ],
    "tests/tasks/protocols/test_example.py": ["examples/pydantic_ai"],
}


@contextmanager
def reading_in(folder, ports=None):
    def forget_the_stack():
        close_ledger()

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(folder)
        for name in [name for name in os.environ if name.startswith("REACH_")]:
            monkeypatch.delenv(name)
        forget_the_stack()
        reader = Reader(monkeypatch, **ports or {})
        try:
            yield reader
            reader.check_nothing_is_left()
        finally:
            reader.stop_servers()
            forget_the_stack()


def shape(value, like):
    """Its keys and types, as deep as the sample goes."""
    if isinstance(value, dict) and isinstance(like, dict) and like:
        return {key: shape(each, like.get(key)) for key, each in value.items()}
    return type(value)


def assert_alike(sample, real):
    assert shape(real, sample) == shape(sample, sample)


def ask(capability, **options):
    return submit_task.delay(capability, {"city": "Oslo"}, **options).get(timeout=60)


@pytest.fixture(scope="module")
def echo():
    yield (agent := FakeAgent())
    agent.close()


@pytest.fixture(scope="module")
def readme(tmp_path_factory, echo):
    """The README's stack, left running, with one more agent that shows what it is sent."""
    with reading_in(folder := tmp_path_factory.mktemp("readme")) as reader:
        reader.follow(ROOT / "README.md")
        Path("echo.yaml").write_text(f"{{agent_id: echo, endpoint: '{echo.url}', capabilities: [echo]}}")
        reach("register", "--file", "echo.yaml")
        reader.folder, reader.revision = folder, reach_json("export")["revision"]
        reader.local = dotenv_values(".reach/env")
        yield reader


@pytest.fixture
def reader(readme, echo, tmp_path):
    """Each page starts in an empty folder, with the fleet as the README left it."""
    (tmp_path / ".reach").symlink_to(readme.folder / ".reach")
    ports = {"8787": readme.local["GATEWAY_PORT"], "9001": echo.server_port, "9002": echo.server_port}
    try:
        with reading_in(tmp_path, ports) as reader:
            yield reader
    finally:
        reach("rollback", readme.revision)


def test_tutorial(tmp_path):
    with reading_in(tmp_path) as reader:
        reader.follow(DOCS / "start/tutorial.md").shows(
            "weather.query would go to weather-v2",
            "main +weather-v2 +3 .*retryable.*\nmain +weather-v1 +4 .*success",
        )
        eventually(lambda: reach_json("tasks")[0]["status"] == "SUCCEEDED")
        eventually(lambda: [agent["workers"] for agent in reach_json("list")] == [2, 1])


def test_support_product(tmp_path):
    with reading_in(tmp_path) as reader:
        reader.follow(DOCS / "start/support-product.md").shows(
            "your message 2.\nWhich order\\?\napproval\n",
            "approval +acme +pay",
            "your message 2.\nbudget_exceeded\n",
            "its tasks fail as budget_exceeded",
            "Retrying 1 task",
            "Judged better +10 +0",
            "Rerunning 2 tasks",
        )
        [chat] = reach_json("tasks", "--capability", "support.chat", "--metadata", "ticket=T-2")
        assert submit_task.AsyncResult(chat["task_id"]).get(timeout=60)["result"] == "We have refunded A-17."


def test_readme(readme):
    readme.shows("SUCCEEDED by weather-bot", "{'city': '北京', 'temperature': 21} weather-bot")


def test_concepts(reader):
    reader.follow(DOCS / "start/concepts.md").shows("^SUCCEEDED weather-bot 1\n")


def test_agents(reader):
    reader.follow(GUIDES / "agents.md")
    assert ask("trip.advise")["result"] == "sunglasses"


def test_http_agents(reader, readme, echo):
    reader.follow(GUIDES / "http-agents.md")
    ask("echo")
    assert_alike(reader.sample(), echo.calls[-1])
    admin = {"Authorization": f"Bearer {readme.local['REACH_ADMIN_TOKEN']}"}
    schema = httpx.get(f"{readme.local['REACH_PUBLIC_URL']}/v1/schemas/envelope", headers=admin, timeout=60).json()
    jsonschema_rs.validate(schema, envelope := reader.sample())
    assert envelope.keys() <= schema["properties"].keys()


def test_candidates(reader):
    reader.follow(GUIDES / "candidates.md").shows("copies of weather.query compared", "Oslo.*differs", "in the shadow")


def test_deploy(reader):
    for name in ("reach.yaml", "agents.py"):
        shutil.copy(ROOT / "deploy" / name, name)
    reader.follow(GUIDES / "deploy.md")
    compose = Path("deploy/compose.yaml").read_text()
    assert "weather-bot" in YAML(typ="safe").load(compose)["services"]["agents-remote"]["command"]
    assert set(re.findall(r"\$\{(?!REACH_AGENT_)(\w+):\?", compose)) == set(dotenv_values("deploy/.env"))
    assert "REGISTRY/agents:1" in Path("deploy/kubernetes.yaml").read_text()


def test_files(reader):
    reader.follow(GUIDES / "files.md").shows("SUCCEEDED by shouter", "b'HELLO'")


def test_fleet(reader):
    reader.follow(GUIDES / "fleet.md").shows("would go to risk-v1", "fraud.check: risk.check")


def test_free_text(reader):
    reader.follow(GUIDES / "free-text.md").shows("SUCCEEDED by shop-bot", "3 requests, 1 of them out of scope")
    assert reach_json("tasks")[0]["agent_id"] == "shop-bot"


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")
def test_gateway(reader):
    reader.follow(GUIDES / "gateway.md").shows('"temperature": ?21', "'temperature': 21")


def test_handover(reader):
    steps = [{"id": "a", "capability": "weather.query", "approval": True}]
    tasks = [submit_task.delay(steps=steps, params={"city": "Oslo"}) for _ in range(3)]
    reader.follow(GUIDES / "handover.md")
    ended = [task.get(timeout=60, propagate=False) for task in tasks]
    assert sorted((task["status"], str(task["result"])) for task in ended) == [
        ("SUCCEEDED", "{'city': 'Rome', 'temperature': 21}"),
        ("SUCCEEDED", "{'temperature': 4}"),
        ("TERMINATED", "None"),
    ]


def test_interop(reader):
    reader.follow(GUIDES / "interop.md").shows("'temperature': 21", "TASK_STATE_COMPLETED")


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_monitoring(reader):
    reader.follow(GUIDES / "monitoring.md").shows("SUCCESS")


def test_usage(reader):
    """Before any other page reports usage, since the totals are the whole stack's."""
    reader.follow(GUIDES / "usage.md").shows("Usage: 1,200 tokens in, 80 out", '"agent": "summarizer"')


def test_models(reader, monkeypatch):
    with closing(FakeAgent().answers(says("It boils."))) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}v1")
        reader.ports["8080"] = model.server_port
        reader.follow(GUIDES / "models.md").shows("SUCCEEDED by writer", "SUCCEEDED by openai-bot", "2,000 tokens in")
    # tests/tasks/usage/test_model_clients.py runs each of them, and kills it.
    reader.leave_to_another_test(*(block.file for block in blocks(GUIDES / "models.md")))


def test_protocols(reader):
    reader.follow(GUIDES / "protocols.md").shows("SUCCEEDED by tools.*\n.*\\s*.*3", "HELLO", "math.add")


def test_tasks(reader):
    reader.follow(DOCS / "reference/tasks.md").shows("^SUCCEEDED\n")
    assert_alike(reader.sample(), ask("weather.query"))


def test_sessions(reader, echo):
    reader.follow(GUIDES / "sessions.md").shows("weather-bot")
    ask("weather.query", session_id="s-1")  # the page has erased the session, so this is its only turn
    ask("echo", session_id="s-1")
    assert reader.sample() == echo.calls[-1]["context"]


def test_streaming(reader):
    reader.follow(GUIDES / "streaming.md").shows("time.\nSUCCEEDED by writer", "Once upon a time.\nSUCCEEDED\n")


def test_the_chat_example(tmp_path):
    shutil.copytree(ROOT / "examples/chat", tmp_path, dirs_exist_ok=True)
    with reading_in(tmp_path, {"8000": (port := free_port())}) as reader:
        reader.follow(tmp_path / "README.md")
        sent = httpx.post(f"http://127.0.0.1:{port}/messages", json={"text": "hi", "session": "s"}, timeout=60)
        assert '"status":"SUCCEEDED"' in httpx.get(sent.json()["url"], timeout=60).text


def test_workflows(reader):
    reader.follow(GUIDES / "workflows.md").shows("forecasts +SUCCEEDED.*3/3", "again +SUCCEEDED", "flowchart")


def test_durable(reader):
    reader.follow(GUIDES / "durable.md").shows("It asks: Which order", "attempt 1 stored 1 checkpoint")
    eventually(lambda: reach_json("tasks")[0]["status"] == "SUCCEEDED")


def test_schedules(reader):
    reader.follow(GUIDES / "schedules.md").shows("hourly +every 3600000 ms", "morning")


def test_operating(reader):
    reader.follow(GUIDES / "operating.md").shows("Paused weather-bot", "running", "rolled.back")
    assert [agent["agent_id"] for agent in reach_json("list")] == ["weather-bot"]


def has_a_test(page):
    if str(page.parent.relative_to(ROOT)) in [each for folders in RUN_ELSEWHERE.values() for each in folders]:
        return {block.language for block in blocks(page)} == {"sh"}
    return (
        page.parent == ROOT or page.is_relative_to(DOCS)
    ) and f"test_{page.stem.lower().replace('-', '_')}" in globals()


@pytest.mark.parametrize("page", [page for page in PAGES if not has_a_test(page)], ids=title)
def test_any_other_page(reader, page):
    reader.follow(page)


def test_each_exception_is_still_needed():
    lines = [
        line for page in PAGES for block in blocks(page) if block.language == "sh" for line in commands(block.code)
    ]
    assert [start for start in NOT_RUN if not any(re.match(start, line) for line in lines)] == []
    for test, folders in RUN_ELSEWHERE.items():
        assert all(Path(folder).name in (ROOT / test).read_text() for folder in folders)


@pytest.mark.parametrize(
    "block",
    [
        "sh\nreach status nothing",
        "sh\nfalse | true",
        "sh\ndocker run 'unclosed",
        "console\n$ echo one\ntwo",
        "python\nimport reach.nothing",
        "python\n# unused.py\nprint()",
        "yaml\nroutes: [{capability: weather.query, targets: [nobody]}]",
        "json\n{}",
        "ruby\nputs 1",
        "\nreach list",
    ],
)
def test_a_wrong_or_unrun_block_would_be_noticed(readme, block, tmp_path):
    (page := tmp_path / "page.md").write_text(f"```{block}\n```\n")
    with pytest.raises(AssertionError), reading_in(readme.folder) as reader:
        reader.follow(page)
