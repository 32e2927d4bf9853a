from concurrent.futures import ThreadPoolExecutor

from reach import submit_task
from reach_routing.model.cards import Card
from reach_tasks.fleet import changing, registration, revisions, tokens
from reach_tasks.ledger import open_ledger


def test_history_and_rollback(stack, cli):
    for timeout_ms in (1111, 2222, 2222):
        stack.agent("a", "x", timeout_ms=timeout_ms, endpoint="http://127.0.0.1:9/")
        stack.apply()
    registration.heartbeat(open_ledger(), "a")
    assert [(row["revision"], row["author"]) for row in cli.json("history")] == [(2, "stack"), (1, "stack")]
    assert "+    timeout_ms: 2222" in cli("history", 2).stdout
    assert "no revision 7" in cli("rollback", 7, status=1).stderr
    assert cli.json("rollback", 1)["revision"] == 3
    assert open_ledger().fleet.fresh().card("a").timeout_ms == 1111


def test_a_rollback_leaves_an_agent_that_sends_heartbeats_at_its_present_address(stack):
    def register(port, **more):
        card = {"endpoint": f"http://127.0.0.1:{port}/", "capabilities": ["x"], **more}
        changing.register(open_ledger(), Card(agent_id="silent", **card), "test")
        return registration.register(open_ledger(), Card(agent_id="beating", **card), tokens.ADMIN, "")["revision"]

    before = register(1, timeout_ms=1111)
    changing.apply(
        open_ledger(), changing.FleetFile.read(changing.export(open_ledger()) | {"aliases": {"y": "x"}}), "test"
    )
    register(2, timeout_ms=2222)
    revisions.rollback(open_ledger(), before, "test")
    assert {name: (card.endpoint, card.timeout_ms) for name, card in open_ledger().fleet.fresh().cards.items()} == {
        "silent": ("http://127.0.0.1:1/", 1111),
        "beating": ("http://127.0.0.1:2/", 1111),
    }

    mistyped = {"agent_id": "beating", "endpoint": "http://127.0.0.1:3/", "capabilities": ["x"]}
    revision = changing.apply(open_ledger(), changing.FleetFile.read({"agents": [mistyped]}), "test")["revision"]
    registration.heartbeat(open_ledger(), "beating")
    revisions.rollback(open_ledger(), revision - 1, "test")
    assert open_ledger().fleet.fresh().card("beating").endpoint == "http://127.0.0.1:2/"


def test_a_start_applies_only_a_new_file(stack, cli):
    def apply(timeout_ms, *words, comment=""):
        card = f"{{agent_id: a, endpoint: 'http://127.0.0.1:9/', capabilities: [x], timeout_ms: {timeout_ms}}}"
        (cli.folder / "reach.yaml").write_text(f"agents: [{card}] # {comment}")
        cli("apply", *words)
        return open_ledger().fleet.fresh().card("a").timeout_ms

    assert apply(1111, "--at-start") == 1111
    assert apply(2222) == 2222
    assert apply(1111, "--at-start", comment="as at the last start") == 2222
    revisions.rollback(open_ledger(), 1, "test")
    assert apply(2222, "--at-start", comment="as last applied") == 1111
    assert apply(3333, "--dry-run") == 1111
    assert apply(3333, "--at-start") == 3333


def test_racing_changes_all_land(stack):
    cards = [Card(agent_id=f"a{n}", endpoint="http://127.0.0.1:9/", capabilities=["x"]) for n in range(12)]
    with ThreadPoolExecutor(6) as threads:
        revisions = [
            change.revision
            for change in threads.map(lambda card: changing.register(open_ledger(), card, "test"), cards)
        ]
    assert (sorted(revisions), len(open_ledger().fleet.fresh().cards)) == (list(range(1, 13)), 12)


def test_a_dry_run_replays_real_tasks_and_stores_nothing(stack, cli):
    stack.agent("old", ["x", "y", "z"], priority=1)
    stack.agent("new", "x")
    stack.apply(aliases={"why": "y"}, workflows={"w": {"steps": [{"id": "a", "capability": "z"}]}})
    for region in ("eu", "eu", "us"):
        submit_task.delay("x", {"region": region})
    aliased, _, _ = submit_task.delay("why"), submit_task.delay("y"), submit_task.delay(workflow="w")
    (cli.folder / "reach.yaml").write_text(
        "routes: [{capability: x, when: params.region == 'eu', targets: [new]}]\naliases: {}\nworkflows: {}\n"
    )
    replay = cli.json("apply", "--dry-run")["replay"]
    changes = {each["name"]: each for each in replay["changes"]}
    assert (replay["tasks"], changes.keys()) == (6, {"x", "why", "w"})
    assert [changes["x"][key] for key in ("tasks", "was", "now")] == [2, "old", "new"]
    assert changes["why"]["example"] == aliased.id and "capability_not_found" in changes["why"]["refused"]
    assert "+routes:" in cli("apply", "--dry-run").stdout
    assert open_ledger().fleet.fresh().revision == 1
