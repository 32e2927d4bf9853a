"""Removing an agent that steps are waiting for."""

import pytest

from reach import submit_task
from reach.testing import Answer
from reach_routing.common.errors import ReachError
from reach_tasks.fleet import changing, pausing
from reach_tasks.ledger import keys, open_ledger


def test_no_way_to_remove_an_agent_fails_its_steps_without_force(bare, cli):
    bare.agent("spare", "shared", input_schema={"n": "integer"}, priority=-1)
    bare.apply()
    without = changing.export(open_ledger())
    bare.agent("old", ["own", "shared"])
    bare.apply()
    (redis := open_ledger().server.client()).set(keys.SWEEPER, "nobody")  # or it would move what can move
    bare.gateway()
    for name, params in [("own", {}), ("own", {}), ("shared", {"n": 1}), ("shared", {"n": "not for the spare"})]:
        submit_task.delay(name, params)
    submit_task.delay("own").revoke()
    pausing.set_paused(open_ledger(), "old", True)
    submit_task.delay("own")
    pruned, rollback = {"agents": without["agents"]}, f"/v1/revisions/{without['revision']}/rollback"
    (cli.folder / "reach.yaml").write_text(str(pruned))

    def seen():
        return {"If-Match": str(open_ledger().fleet.fresh().revision)}

    for words in (["unregister", "old"], ["apply", "--prune"], ["rollback", without["revision"]]):
        assert "4 waiting steps would fail" in cli(*words, status=1).stderr
    for refusal in (
        bare.admin.put("/v1/fleet?prune=true", json=pruned, headers=seen()),
        bare.admin.post(rollback, headers=seen()),
    ):
        assert refusal.status_code == 409 and "4 for old" in refusal.text
    assert "would fail: 4" in cli("apply", "--prune", "--dry-run").stdout
    preview = bare.admin.get(rollback).json()
    assert [preview[key] for key in ("removed", "moving_steps", "failing_steps")] == [["old"], 1, 4]
    assert "old" in open_ledger().fleet.fresh().cards
    redis.delete(keys.SWEEPER)

    for force in (
        lambda: cli.json("unregister", "old", "--force"),
        lambda: bare.admin.put("/v1/fleet?prune=true", json=pruned | {"force": True}, headers=seen()).json(),
        lambda: bare.admin.post(rollback, json={"force": True}, headers=seen()).json(),
    ):
        bare.apply()
        submit_task.delay("own")
        report = force()
        assert report["removed"] == ["old"] and report["failing_steps"] >= 1


def test_a_step_that_is_backing_off_counts(bare):
    bare.agent("flaky", "slow", Answer(status=503), retry_policy={"backoff_base_ms": 60_000})
    bare.apply()
    bare.workers("flaky")
    bare.wait(submit_task.delay("slow").id, "RETRYING")
    with pytest.raises(ReachError, match="1 waiting step would fail"):
        changing.unregister(open_ledger(), "flaky", "test")
