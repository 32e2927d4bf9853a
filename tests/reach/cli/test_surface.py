"""What `import reach` and the `reach` command offer, and what the import costs."""

import subprocess
import sys

import typer

import reach
from reach.cli import app

PUBLIC = """Agent AsyncReachClient Context File Final NeedHandover ReachClient ReachError Retryable SubmitOptions
    TaskDocument TaskRequest TaskResult Throttled app get_all get_task step submit_task tool""".split()
HEAVY = set(
    """a2a alembic fastapi flower huggingface_hub mcp numpy obstore onnxruntime openai psycopg sqlalchemy starlette
    tokenizers tornado uvicorn""".split()
)
PRODUCER = """
import sys
from reach import ReachError, get_task, submit_task
get_task(submit_task.delay("echo", {"n": 1}).id)
get_task(submit_task.delay(steps=[{"id": "a", "capability": "echo", "when": "1 < 2"}]).id)
print(*sys.modules)
"""


def test_the_public_names():
    assert sorted(reach.__all__) == PUBLIC
    assert all(callable(getattr(reach, name)) or name == "app" for name in PUBLIC)
    assert not hasattr(reach, "ledger")


def test_a_producer_imports_no_web_framework_or_model_library(stack):
    stack.configure(archive_url=f"sqlite:///{stack.folder}/archive.db")
    stack.agent("bot", "echo")
    stack.apply()
    loaded = subprocess.check_output([sys.executable, "-c", PRODUCER], text=True, timeout=120).split()
    assert "celery" in loaded
    assert HEAVY.isdisjoint(loaded)


def test_the_command_line_starts_without_what_only_some_commands_need():
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, reach.cli; print(*sys.modules)"], text=True)
    assert "typer" in loaded.split()
    assert (HEAVY | {"celery", "httpx", "pydantic", "reach_tasks", "redis"}).isdisjoint(loaded.split())


def test_every_command_that_prints_data_takes_json():
    def without_json(command, name=""):
        if hasattr(command, "commands"):
            return {found for word, each in command.commands.items() for found in without_json(each, word)}
        return set() if any("--json" in option.opts for option in command.params) else {name}

    assert without_json(typer.main.get_command(app)) == {"demo", "up", "worker", "gateway", "flower", "serve", "probe"}
