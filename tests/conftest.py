import compileall
import json
import subprocess

import pytest
from hypothesis import settings

from reach.local.supervisor import reach

pytest_plugins = ["reach.testing"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Tests start hundreds of processes; where Python writes no bytecode, each would compile the project again."""
    if not hasattr(config, "workerinput"):
        for package in ("reach", "tasks", "routing"):
            compileall.compile_dir(config.rootpath / package, quiet=1)


def pytest_collection_modifyitems(config, items):
    """Routing's many quick tests go last, so that every process has work until the end."""
    items.sort(key=lambda item: item.path.is_relative_to(config.rootpath / "tests/routing"))


@pytest.fixture
def stack(reach_stack):
    return reach_stack


class Cli:
    """Runs the real command in a folder, and never accepts a traceback."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *words, status=0, stdin=""):
        done = subprocess.run(reach(*words), cwd=self.folder, input=stdin, capture_output=True, text=True, timeout=120)
        said = done.stdout + done.stderr
        assert "Traceback" not in said, said
        assert done.returncode == status, said
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)


@pytest.fixture
def cli(tmp_path):
    """Ask for `stack` too, and the command uses its Redis."""
    return Cli(tmp_path)
