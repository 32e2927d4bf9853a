"""What `import reach` and the `reach` command offer, and what the import costs."""

import subprocess
import sys

import typer

import reach
from reach.cli import app

PUBLIC = """Agent AsyncReachClient Context File Final NeedHandover ReachClient ReachError Retryable SubmitOptions
    TaskDocument TaskRequest TaskResult Throttled app async_model_client get_all get_task model_client step
    submit_task tool""".split()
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
# Libraries choose by platform as they load, so only Reach's own modules are shown another one.
ON_WINDOWS = """
import asyncio, builtins, os, signal, sys, types

def without(module, names, **changed):
    copy = types.ModuleType(module.__name__)
    vars(copy).update({key: value for key, value in vars(module).items() if key not in names.split()} | changed)
    return copy

SEEN = {
    "sys": without(sys, "", platform="win32"),
    "os": without(os, "fork register_at_fork killpg setsid getuid geteuid uname sched_getaffinity O_NOFOLLOW"),
    "signal": without(signal, "SIGHUP SIGKILL SIGQUIT SIGUSR1 SIGALRM SIGPROF SIGCHLD setitimer"),
}
real_import = builtins.__import__

def importing(name, module_globals=None, *more, **options):
    if (module_globals or {}).get("__name__", "").startswith("reach"):
        assert name not in "uvloop fcntl resource pwd grp termios tty pty".split(), name
        if name in SEEN:
            return SEEN[name]
    return real_import(name, module_globals, *more, **options)

builtins.__import__ = importing
from reach import *

print(submit_task.delay("echo", {"n": 1}).get(30)["result"]["n"])
async def ask():
    return await (await submit_task.delay_async("echo", {"n": 2})).get_async(30)
print(asyncio.run(ask())["result"]["n"])
print(ReachClient(*sys.argv[1:]).call("echo", {"n": 3}, timeout=30)["n"])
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


def test_a_producer_and_the_client_need_nothing_that_windows_lacks(stack):
    stack.agent("bot", "echo")
    stack.start()
    stack.gateway()
    program = [sys.executable, "-c", ON_WINDOWS, stack.gateway_url, stack.admin_token]
    assert subprocess.check_output(program, text=True, timeout=120).split() == ["1", "2", "3"]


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
