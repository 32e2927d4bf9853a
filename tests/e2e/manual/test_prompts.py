"""examples/prompts, from `reach compare` to promotion, with a scripted model."""

import json
import shutil
import time
from contextlib import closing

from reach import submit_task
from reach.testing import FakeAgent, eventually
from tests.e2e.manual.pages import ROOT
from tests.e2e.manual.test_running import reading_in
from tests.reach.cli.inline import reach_json
from tests.tasks.usage.model_server import says

HELPFUL = "Sorry about that. Send us your order number."


def model(call):
    instructions, asked = (message["content"] for message in call["messages"])
    if "judge" in instructions:
        return says(json.dumps({"better": "a" if json.loads(asked)["a"] == {"text": HELPFUL} else "b"}))(call)
    time.sleep(0 if "next" in instructions else 0.05)
    return says(HELPFUL if "next" in instructions else "Sorry.")(call)


def test_the_better_prompt_is_promoted(tmp_path):
    shutil.copytree(ROOT / "examples/prompts", tmp_path, dirs_exist_ok=True)
    with closing(FakeAgent().answers(model)) as server, reading_in(tmp_path) as reader:
        fleet = tmp_path / "reach.yaml"
        fleet.write_text(fleet.read_text().replace("http://127.0.0.1:8080/", server.url))
        reader.follow(tmp_path / "README.md").shows("12 copies of support.reply compared", "Judged better +12 +0")

        def ask():
            return submit_task.delay("support.reply", {"text": "Hello"}).get(timeout=60)

        eventually(lambda: ask() and reach_json("rollout", "status", "support.reply")["state"] != "running", 60)
        assert reach_json("rollout", "status", "support.reply")["state"] == "promoted"
        assert ask()["result"] == {"text": HELPFUL}
