"""Does what a page of the manual says, block by block. A block that it cannot do fails the test."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from reach.local.listening import free_port
from reach.local.supervisor import spawn
from reach.testing import eventually
from tests.e2e.manual.pages import blocks, commands
from tests.reach.cli import inline

#: The only commands that are not run, by how they start. They are still parsed.
NOT_RUN = {
    r"(cd deploy && )?docker ": "needs a Docker engine; tests/reach/deploy runs its services and scripts as processes",
    r"kubectl ": "needs a cluster",
    r"(pip install optimum|optimum-cli )": "downloads PyTorch and a model",
    r"uv run .*python -m tests\.(bench|chaos)": "takes many minutes",
    r"uv run pytest$": "is this suite",
    r"uv run reach demo$": "tests/reach/cli/test_processes.py runs it",
    r"pytest test_trips\.py$": "tests/reach/gateway/test_examples.py runs it",
}
_SERVER = re.compile(r"(\w+=\S+ )*(reach (up|worker|serve|gateway)\b|uvicorn |python \w+\.py)")
_READY = re.compile(r"Reach is up|(worker|agent|gateway) ready|Uvicorn running")
#: A `reach` command that needs no shell and imports none of the reader's files can run in this process.
_INLINE = re.compile(r"reach (?!.*( [|<>&] |\$|\b[a-z]+:[A-Z]))")


class Reader:
    """Works in the current folder. Each address on a page becomes a free port on loopback, unless `ports` has it."""

    def __init__(self, monkeypatch, **ports):
        self.saw, self._monkeypatch, self._servers = "", monkeypatch, []
        self.ports = defaultdict(free_port, ports)
        self._unused_files, self._samples = set(), []
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def follow(self, page):
        for language, code, file in blocks(page):
            code = re.sub(r"https://[\w.]+\.example\.com", "http://127.0.0.1:443", code)
            code = re.sub(r"(127\.0\.0\.1:|--port |port=)(\d+)", lambda at: f"{at[1]}{self.ports[at[2]]}", code)
            if file:
                Path(file).write_text(code)
                self._unused_files.add(file)
            else:
                assert hasattr(self, f"_do_{language}"), f"nothing runs a block of {language!r}:\n{code}"
                getattr(self, f"_do_{language}")(code)
        return self

    def shows(self, *patterns):
        for pattern in patterns:
            assert re.search(pattern, self.saw), self.saw

    def sample(self):
        """The page's next JSON block, for the test to compare with the real thing."""
        return self._samples.pop(0)

    def leave_to_another_test(self, *files):
        self._unused_files -= set(files)

    def check_nothing_is_left(self):
        assert not self._unused_files, f"no command uses {self._unused_files}"
        assert not self._samples, f"no test compares {self._samples} with the real thing"

    def stop_servers(self):
        for server in reversed(self._servers):
            server.terminate()
            server.wait(60)

    # One method for each language

    def _do_text(self, _):
        """A drawing."""

    def _do_json(self, code):
        self._samples.append(json.loads(code))

    def _do_python(self, code):
        self._unused_files -= {f"{module}.py" for module in re.findall(r"^from (\w+) import", code, re.M)}
        self._run([sys.executable, "-c", code])

    def _do_sql(self, code):
        with closing(sqlite3.connect(".reach/archive.db")) as archive:
            self._see(str(eventually(lambda: archive.execute(code).fetchall())))

    def _do_yaml(self, code):
        Path("part.yaml").write_text(code)
        self._command("reach apply --dry-run --file part.yaml")

    def _do_sh(self, code):
        for line in commands(code):
            self._command(line)

    def _do_console(self, code):
        """The output must be as shown, where … stands for anything."""
        assert code.startswith("$ "), code
        for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", code, re.M):
            said = self._command(line, status=int(shown.startswith("Error")))
            assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), said), said

    # Commands

    def _command(self, line, status=0):
        self._unused_files -= {file for file in self._unused_files if _uses(line, file)}
        if any(re.match(start, line) for start in NOT_RUN):
            return self._run(["bash", "-nc", line])
        line = self._filled_in(line.removeprefix("uv run "))  # it would pick the environment that this test is in
        if variable := re.fullmatch(r'export (\w+)=(\S+|".*")', line):
            return self._monkeypatch.setenv(variable[1], variable[2].strip('"'))
        if _SERVER.match(line):
            return self._serve(line)
        if _INLINE.match(line):
            done = inline.reach(*shlex.split(line)[1:], status=status)
            return self._see(done.stdout + done.stderr)
        return self._run(["bash", "-eo", "pipefail", "-c", line], status)

    def _filled_in(self, line):
        """As a person would: the token just printed, the oldest handover, or the newest task."""
        if "TOKEN=…" in line:
            return line.replace("…", re.findall(r"^token: (\S+)", self.saw, re.M)[-1])
        if re.search(r"\bID\b", line):
            asked, key = ("handover list", "handover_id") if "handover" in line else ("tasks", "task_id")
            return re.sub(r"\bID\b", eventually(lambda: inline.reach_json(*asked.split()), 60)[0][key], line)
        return line

    def _run(self, command, status=0):
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300)
        assert done.returncode == status, f"{command[-1]}\n{done.stdout}"
        return self._see(done.stdout)

    def _serve(self, line):
        log = Path(f"server-{len(self._servers)}.log").resolve()
        self._servers.append(server := spawn(["bash", "-c", f"exec env {line}"], log))
        eventually(lambda: _READY.search(log.read_text()) or server.poll() is not None, 120)
        assert server.poll() is None, log.read_text()

    def _see(self, text):
        self.saw += text
        return text


def _uses(line, file):
    by_default = file == "reach.yaml" and re.search(r"reach (up|apply)\b(?!.*--file)", line)
    return by_default or file in line or f" {file.removesuffix('.py')}:" in line
