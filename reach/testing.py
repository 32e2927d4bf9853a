"""A pytest fixture with a real Redis, real workers and scripted agents.

Put `pytest_plugins = ["reach.testing"]` in your `conftest.py`, and ask for `reach_stack`. `run_tool` needs neither.
"""

from collections.abc import Iterator

import pytest

from reach.local.fakes import Answer, FakeAgent
from reach.local.run_tool import run_tool
from reach.local.stack import Stack, eventually

__all__ = ["Answer", "FakeAgent", "Stack", "eventually", "reach_stack", "run_tool"]


@pytest.fixture
def reach_stack(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    with Stack(tmp_path_factory.mktemp("reach")) as stack:
        yield stack
