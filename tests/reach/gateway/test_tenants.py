"""Whose tenant a task is, and what tenants do not share."""

import pytest

from reach import ReachError, submit_task
from reach_tasks.ledger import keys
from reach_tasks.ledger.filters import Filter
from reach_tasks.lifecycle import session_admin


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("echo", "echo", lambda call: call["context"] | call["params"])
    bare.start()
    bare.gateway()
    for name in ("Relay", "Second"):
        bare.python_agent(f"tests.reach.gateway.tenant_agents:{name}")
    return bare


def run(capability="echo", params=None, **options):
    return submit_task.delay(capability, params or {}, **options).get(timeout=30)


def test_a_token_is_its_own_tenant_and_names_only_those_that_it_was_given(stack):
    shop = stack.holder("shop", tenants=["shop-*"])
    assert [run()["tenant"], run(tenant="a@b.c")["result"]["tenant"]] == ["default", "a@b.c"]
    for named, tenant in [(None, "shop"), ("shop", "shop"), ("shop-1", "shop-1")]:
        task = shop.run("echo", tenant=named)
        assert task["tenant"] == task["result"]["tenant"] == tenant
    for named in ("acme", "default", "SHOP-1"):
        assert shop.run("echo", tenant=named)["error"]["code"] == "permission_denied"
    assert stack.admin.run("echo", tenant="acme")["tenant"] == "acme"


@pytest.mark.parametrize("name", ["", "a b", "a|b", "a\n", "reach.shadow", "x" * 200, 7])
def test_a_bad_name_is_refused(stack, name):
    with pytest.raises(ReachError, match="invalid_params"):
        run(tenant=name)


@pytest.mark.parametrize("name", ["default", "reach.system"])
def test_no_token_takes_a_reserved_name(stack, name):
    assert "reserved" in stack.admin.post("/v1/tokens", json={"name": name, "role": "producer"}).text


def test_sessions_and_idempotency_keys_are_apart_by_tenant(stack):
    first = {tenant: run(tenant=tenant, session_id="s", idempotency_key="k") for tenant in (None, "a", "b")}
    assert [task["result"]["messages"] for task in first.values()] == [[], [], []]
    assert run(tenant="default", session_id="s", idempotency_key="k")["task_id"] == first[None]["task_id"]
    assert len(run(tenant="a", session_id="s")["result"]["messages"]) == 2
    assert stack.ledger.sessions.exists(keys.owned("", "s"))
    session_admin.delete(stack.ledger, "s", None, "a")
    assert run(tenant="a", session_id="s")["result"]["messages"] == []
    assert len(session_admin.dump(stack.ledger, "s", None, "b")["messages"]) == 2


def test_a_task_id_is_not_shared_between_tenants(stack):
    submit_task.apply_async(["echo"], {"tenant": "a"}, task_id="one")
    with pytest.raises(ReachError, match="idempotency_conflict"):
        submit_task.apply_async(["echo"], {"tenant": "b"}, task_id="one")


@pytest.mark.parametrize("path", [["echo"], ["second", "echo"]])
def test_nested_calls_inherit_the_tenant_and_keep_its_sessions_apart(stack, path):
    params = {"path": path, "options": {"session_id": "notes"}}
    one, two = stack.holder(f"one{len(path)}"), stack.holder(f"two{len(path)}", tenants="*")
    for client, named in [(one, None), (two, None), (two, "a"), (two, "b")]:
        task = client.run("relay", params, tenant=named)
        assert task["result"]["tenant"] == task["result"]["from"] == task["tenant"]
    keys_by_tenant = {}
    for row in stack.ledger.search.all(Filter()):
        head = stack.ledger.tasks.open(row["task_id"]).head
        if len(head.callers) == len(path) and head.session_id:
            keys_by_tenant.setdefault(head.tenant, set()).add(head.session_key)
    assert len(set.union(*keys_by_tenant.values())) == sum(map(len, keys_by_tenant.values())) == 4


def test_a_deep_session_from_before_tenants_stays_with_the_token_that_its_id_names(stack):
    old = keys.SESSION + keys.owned("agent:second", "agent:relay/ann/s-1/notes")
    stack.ledger.server.client().set(old, '{"state": {"card": "4111"}}')
    params = {"path": ["second", "echo"], "options": {"session_id": "ann/s-1/notes"}}
    tasks = [stack.holder("ann").run("relay", params), stack.holder("bo").run("relay", params), run("relay", params)]
    assert [task["result"]["state"] for task in tasks] == [{"card": 4111}, {}, {}]


def test_a_nested_call_cannot_name_another_tenant(stack):
    with pytest.raises(ReachError, match="cannot name another"):
        run("relay", {"path": ["echo"], "options": {"tenant": "other"}}, tenant="a")
