"""The Pydantic AI example, by the commands in its README."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

from reach.local.listening import free_port, is_open
from reach.testing import eventually
from tests.reach.cli.inline import reach

EXAMPLE = Path(__file__).parents[3] / "examples/pydantic_ai"


def test_the_pydantic_ai_agent_answers_through_reach(stack, tmp_path, monkeypatch):
    port, said = free_port(), []
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns(".*")))
    monkeypatch.setenv("PORT", str(port))
    monkeypatch.delenv("MODEL", raising=False)
    Path("reach.yaml").write_text(Path("reach.yaml").read_text().replace("9100", str(port)))
    for line in "".join(re.findall(r"```sh\n(.*?)```", Path("README.md").read_text(), re.S)).splitlines():
        program, *words = shlex.split(line)
        if program == "python":
            stack.run([sys.executable, *words], "librarian", Path.cwd())
            eventually(lambda: is_open(port), 120)
        elif words == ["up"]:
            reach("apply")
            [worker] = stack.workers("librarian")
        else:
            said.append(reach(*words).stdout)
    listed, answered = said
    assert "library.ask" in listed and "SUCCEEDED by librarian" in answered
    assert "Monday to Saturday, 9 to 18" in answered
    assert all(map(json.loads, stack.log_of(worker).splitlines())) and "Monday" not in stack.log_of(worker)
