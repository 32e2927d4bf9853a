"""What a type checker makes of a producer's program."""

import os
import re
import subprocess
import sys
import typing

from reach import TaskDocument, TaskRequest
from reach.gateway import shapes
from reach_routing.model import documents
from reach_routing.model.steps import Status
from reach_routing.workflows.submissions import Submission

PROGRAM = """
from reach import AsyncReachClient, ReachClient, ReachError, TaskDocument, TaskRequest, get_all, get_task, submit_task

handle = submit_task.delay("weather.query", {"city": "Oslo"}, session_id="s", priority="high")
task: TaskDocument = handle.get(timeout=10)
batch: list[TaskRequest] = [{"capability": "a.b", "params": {"n": 1}}, {"workflow": "w"}]
statuses = [each["status"] for each in get_all([handle, submit_task.AsyncResult("id")], timeout=1)]
codes = [each.code for each in get_all(submit_task.delay_many(batch)) if isinstance(each, ReachError)]
submit_task.delay("a.b", {}, sesion_id="s")  # wrong
submit_task.delay("a.b", {}, priority="urgent")  # wrong
submit_task.delay_many([{"capability": "a.b", "sesion_id": "s"}])  # wrong
submit_task.delay_many(batch)[0].get()  # wrong
handle.get(timout=1)  # wrong
task["reslt"]  # wrong
get_task(handle.id)["steps"]["main"]["atempts"]  # wrong
ReachClient("url", "token").call("a.b", sesion_id="s")  # wrong
ReachClient("url", "token").submit("a.b", traceparent="t")["staus"]  # wrong

async def main(client: AsyncReachClient) -> int:
    await submit_task.delay_async("a.b", sesion_id="s")  # wrong
    await client.submit("a.b", sesion_id="s")  # wrong
    return (await (await submit_task.delay_async("a.b")).get_async(timeout=1))["created_at"]
"""


def test_mypy_finds_each_mistake_and_nothing_else(tmp_path, pytestconfig):
    (tmp_path / "program.py").write_text(PROGRAM)
    root = pytestconfig.rootpath
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    command += ["--cache-dir", pytestconfig.cache.mkdir("mypy")]
    paths = os.pathsep.join(map(str, (root, root / "tasks", root / "routing")))
    said = subprocess.run(command, cwd=tmp_path, env=os.environ | {"MYPYPATH": paths}, capture_output=True, text=True)
    wrong = {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"program.py:(\d+): error", said.stdout))) == wrong, said.stdout + said.stderr


def test_the_types_have_the_fields_of_the_models():
    assert set(TaskRequest.__annotations__) == {*Submission.model_fields, *Submission.synonyms}
    assert set(TaskDocument.__annotations__) == set(shapes.TaskDocument.model_fields)
    assert set(documents.StepDocument.__annotations__) == set(shapes.StepDocument.model_fields)
    assert {*typing.get_args(documents.TaskStatus), "SKIPPED"} == set(Status)
