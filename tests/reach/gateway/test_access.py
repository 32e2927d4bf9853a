"""Who may do what. There are no workers here, so tasks stay as they were stored."""

import re

import pytest
from fastapi.routing import iter_route_contexts

from reach import submit_task
from reach.gateway import create_app
from reach_tasks.ledger import open_ledger

OPEN = "nobody monitor producer agent operator admin"
ANYONE = "producer agent operator admin"
ROLES = ["monitor", *ANYONE.split()]
OPERATORS, AGENTS, ADMINS = "operator admin", "agent admin", "admin"
BY_TICKET = "no token opens it"
ROUTES = {
    "GET /": OPEN,
    "GET /console/{name:path}": OPEN,
    "GET /healthz": OPEN,
    "GET /readyz": OPEN,
    "POST /v1/replies/{ticket}": OPEN,
    "POST /v1/replies/{ticket}/progress": OPEN,
    "POST /v1/replies/{ticket}/usage": OPEN,
    "POST /v1/replies/{ticket}/warnings": OPEN,
    "POST /v1/replies/{ticket}/events": OPEN,
    "POST /v1/replies/{ticket}/requests": OPEN,
    "POST /v1/replies/{ticket}/checkpoints": OPEN,
    "POST /v1/replies/{ticket}/rejoined": OPEN,
    "POST /v1/replies/{ticket}/files": OPEN,
    "GET /v1/replies/{ticket}/files/{file_id}": OPEN,
    "GET /v1/downloads/{ticket}/{file_id}": OPEN,
    "POST /v1/files": ANYONE,
    "GET /v1/files/{file_id}": ANYONE,
    "GET /openapi.json": ANYONE,
    "GET /v1/whoami": ANYONE,
    "GET /v1/schemas/envelope": ANYONE,
    "GET /v1/capabilities": ANYONE,
    "GET /v1/usage": ANYONE,
    "GET /v1/tasks": ANYONE,
    "POST /v1/tasks": ANYONE,
    "POST /v1/tasks/batch": ANYONE,
    "GET /v1/tasks/{task_id}": ANYONE,
    "GET /v1/tasks/{task_id}/steps/{step_id:path}": ANYONE,
    "GET /v1/tasks/{task_id}/events": ANYONE,
    "GET /v1/tasks/{task_id}/stream": ANYONE,
    "POST /v1/tasks/{task_id}/ticket": ANYONE,
    "GET /v1/streams/{secret}": BY_TICKET,
    "OPTIONS /v1/streams/{secret}": OPEN,
    "POST /v1/tasks/{task_id}/cancel": ANYONE,
    "POST /v1/tasks/{task_id}/signals/{name:path}": ANYONE,
    "POST /v1/tasks/{task_id}/answer": ANYONE,
    "POST /v1/tasks/{task_id}/retry": ANYONE,
    "POST /v1/tasks/{task_id}/rerun": ANYONE,
    "POST /v1/tasks/{task_id}/feedback": ANYONE,
    "GET /v1/tasks/{task_id}/trace": ANYONE,
    "GET /v1/tasks/{task_id}/trace/{step_id:path}": ANYONE,
    "GET /v1/console": ANYONE,
    "POST /mcp": ANYONE,
    "POST /a2a": ANYONE,
    "POST /a2a/": ANYONE,
    "GET /.well-known/agent-card.json": ANYONE,
    "GET /metrics": f"monitor {OPERATORS}",
    "GET /v1/routes": OPERATORS,
    "GET /v1/agents": OPERATORS,
    "POST /v1/agents/{agent_id}/pause": OPERATORS,
    "POST /v1/agents/{agent_id}/resume": OPERATORS,
    "GET /v1/stats": OPERATORS,
    "GET /v1/tenants": OPERATORS,
    "GET /v1/doctor": OPERATORS,
    "GET /v1/comparisons": OPERATORS,
    "GET /v1/comparisons/{comparison_id}": OPERATORS,
    "GET /v1/rollouts": OPERATORS,
    "GET /v1/rollouts/{capability}": OPERATORS,
    "GET /v1/handovers": OPERATORS,
    "GET /v1/handovers/{handover_id}": OPERATORS,
    "POST /v1/handovers/{handover_id}/resume": OPERATORS,
    "POST /v1/handovers/{handover_id}/complete": OPERATORS,
    "POST /v1/handovers/{handover_id}/reject": OPERATORS,
    "POST /agent/register": AGENTS,
    "POST /agent/heartbeat": AGENTS,
    "POST /agent/message": AGENTS,
    "GET /v1/fleet": ADMINS,
    "PUT /v1/fleet": ADMINS,
    "GET /v1/revisions": ADMINS,
    "GET /v1/revisions/{revision}/rollback": ADMINS,
    "POST /v1/revisions/{revision}/rollback": ADMINS,
    "POST /v1/rollouts": ADMINS,
    "POST /v1/rollouts/{capability}/abort": ADMINS,
    "GET /v1/tokens": ADMINS,
    "POST /v1/tokens": ADMINS,
    "DELETE /v1/tokens/{name}": ADMINS,
}


@pytest.fixture(scope="module")
def stack(bare):
    bare.agent("weather", ["weather.query", "weather.alert"])
    bare.agent("bank", "pay.send")
    pay = {"steps": [{"id": "a", "capability": "weather.query"}, {"id": "b", "capability": "pay.send"}]}
    bare.apply(aliases={"weather.pay": "pay.send"}, workflows={"pay": pay})
    bare.gateway()
    return bare


@pytest.fixture(scope="module")
def callers(stack):
    revoked = stack.holder("revoked", "admin")
    stack.admin.delete("/v1/tokens/revoked").raise_for_status()
    holders = {role: stack.holder(f"some-{role}", role) for role in ROLES}
    return holders | {"nobody": stack.stranger, "revoked": revoked, "made-up": stack.http("reach_made-up")}


def code(response):
    return response.status_code, response.json()["error"]["code"]


def test_the_table_has_every_route():
    served = {
        f"{method} {route.path}"
        for route in iter_route_contexts(create_app().routes)
        for method in set(route.methods or ["GET"]) - {"HEAD"}
    }
    assert served == set(ROUTES)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_with_every_role_and_with_no_token(callers, route):
    method, path = re.sub(r"{.+?}", "unknown", route).split()
    allowed = ROUTES[route].split()
    for role, http in callers.items():
        response = http.request(method, path)
        if role in allowed or "nobody" in allowed:
            assert response.status_code not in (401, 403) and response.status_code < 500, role
        elif role in ROLES and ROUTES[route] != BY_TICKET:
            assert code(response) == (403, "permission_denied"), role
        else:
            assert code(response) == (401, "unauthenticated"), role


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_refuses_an_unknown_query_parameter(stack, route):
    method, path = re.sub(r"{.+?}", "unknown", route).split()
    response = stack.admin.request(method, path, params={"owner": "x"})
    assert code(response) == (400, "invalid_query") and "owner" in response.text


def test_no_route_ignores_a_field_in_its_body(stack):
    # These read their body only for a running attempt, or as a file, or by another protocol's rules.
    for route in [each for each in ROUTES if not re.search("POST (/v1/replies|/v1/files|/mcp|/a2a)", each)]:
        method, path = re.sub(r"{.+?}", "1", route).split()
        response = stack.admin.request(method, path, json={"dry_run": True}, headers={"If-Match": "1"})
        assert response.status_code == 422, route
    assert stack.admin.post("/v1/agents/unknown/pause", content=" { } ").status_code == 404


@pytest.mark.parametrize(
    ("query", "cause"),
    [("staus=FAILED", "did you mean status"), ("status=FAILED&status=RUNNING", "repeated"), ("agent=", "empty")],
)
def test_a_filter_is_never_dropped(stack, query, cause):
    response = stack.admin.get(f"/v1/tasks?{query}")
    assert code(response) == (400, "invalid_query") and cause in response.text
    assert stack.admin.get("/v1/tasks?status=FAILED&cursor=").json() == []


def test_a_monitors_token_cannot_be_given_calls(stack):
    assert stack.admin.post("/v1/tokens", json={"name": "m", "role": "monitor", "may_call": ["*"]}).status_code == 422


def test_a_task_and_an_idempotency_key_belong_to_their_caller(stack, callers):
    ann, bo, namesake = stack.holder("ann"), stack.holder("bo"), callers["agent"]
    mine, theirs = (http.submit("weather.query", {"for": n}, idempotency_key="k") for n, http in enumerate((ann, bo)))
    direct = submit_task.delay("weather.query", {}, idempotency_key="k").id
    assert len({mine, theirs, direct}) == 3
    assert ann.submit("weather.query", {"for": 0}, idempotency_key="k") == mine
    assert ann.run("weather.query", {"for": 9}, idempotency_key="k")["error"]["code"] == "idempotency_conflict"
    for method, tail in [("GET", each) for each in ("", "?wait=5", "/events", "/trace", "/trace/main")] + [
        ("POST", "/cancel"),
        ("POST", "/retry"),
    ]:
        for http, task_id in ((bo, mine), (namesake, mine), (ann, direct)):
            assert code(http.request(method, f"/v1/tasks/{task_id}{tail}")) == (404, "task_not_found")
    assert [row["task_id"] for row in ann.get("/v1/tasks").json()] == [mine]
    assert {mine, theirs, direct} <= {row["task_id"] for row in callers["operator"].get("/v1/tasks").json()}
    assert code(ann.post(f"/v1/tasks/{mine}/retry")) == (409, "task_not_failed")
    assert ann.post(f"/v1/tasks/{mine}/cancel").json()["status"] == "TERMINATED"


def test_may_call_holds_through_aliases_and_workflows(stack):
    limited = stack.holder("limited", may_call=["weather.*"])
    assert limited.submit("WEATHER.query")
    for task in (
        {"capability": "pay.send"},
        {"capability": "pay.sen"},
        {"capability": "weather.pay"},
        {"workflow": "pay"},
        {"steps": [{"id": "a", "workflow": "pay"}]},
        {"steps": [{"id": "a", "capability": "weather.pay"}]},
    ):
        assert code(limited.post("/v1/tasks", json=task)) == (403, "permission_denied"), task
    assert [row["name"] for row in limited.get("/v1/capabilities").json()] == ["weather.alert", "weather.query"]


def test_a_chore_of_reachs_own_cannot_be_submitted(stack):
    for task in ({"capability": "reach.webhook"}, {"steps": [{"id": "a", "capability": "reach.webhook"}]}):
        assert stack.admin.post("/v1/tasks", json=task).is_client_error


def test_an_agent_never_gives_itself_more(stack):
    card = {"agent_id": "own", "endpoint": stack.fake("own").url, "capabilities": ["own.work"]}
    granted = {
        "may_call": ["weather.*"],
        "scopes": ["profile"],
        "priority": 3,
        "headers": {"X-Key": {"env": "REACH_AGENT_OWN"}},
        "capabilities": [{"name": "own.work", "at_most_once": True}],
    }
    own = stack.http(stack.admin.post("/agent/register", json=card | granted).json()["token"])
    for more in (
        {"agent_id": "bank"},
        {"capabilities": ["own.work", "pay.send"]},
        {"may_call": ["*"]},
        {"scopes": ["profile", "billing"]},
        {"protocol": "envelope", "subscribes": ["*"]},
        {"headers": {"X-Key": {"env": "REACH_AGENT_BANK"}}},
        {"priority": 4},
    ):
        assert code(own.post("/agent/register", json=card | more)) == (403, "permission_denied"), more
    assert code(own.post("/agent/heartbeat", json={"agent_id": "bank"})) == (403, "permission_denied")

    assert own.post("/agent/register", json=card | {"version": "2"}).json()["token"] == own.token
    assert open_ledger().fleet.fresh().cards["own"].written() == card | granted | {"version": "2"}
    assert own.submit("weather.query")
    assert own.run("pay.send")["error"]["code"] == "permission_denied"


def test_an_agents_token_says_what_its_first_card_may_hold(stack):
    card = {"agent_id": "new", "endpoint": stack.fake("new").url, "capabilities": ["new.work"]}
    new = stack.holder("new", "agent", offers=["new.*"], may_call=["weather.*"])
    assert new.run("weather.query")["error"]["code"] == "permission_denied"  # it has no card yet
    for more in ({"capabilities": ["pay.send"]}, {"may_call": ["pay.*"]}):
        assert code(new.post("/agent/register", json=card | more)) == (403, "permission_denied")
    new.post("/agent/register", json=card).raise_for_status()
    assert new.submit("weather.query")
    empty_handed = stack.holder("bare", "agent")
    assert code(empty_handed.post("/agent/register", json=card | {"agent_id": "bare"})) == (403, "permission_denied")


def test_a_token_is_printed_once_stored_as_a_hash_and_ends_when_revoked(stack, cli):
    token = cli.json("token", "create", "cron", "--role", "producer", "--may-call", "weather.*")["token"]
    assert stack.http(token).get("/v1/whoami").json()["may_call"] == ["weather.*"]
    assert code(stack.admin.post("/v1/tokens", json={"name": "cron", "role": "admin"})) == (409, "token_exists")
    server = open_ledger().server.client()
    stored = str([server.hgetall(key) for key in server.scan_iter(_type="hash")])
    assert "cron" in stored and token not in stored and stack.admin_token not in stored
    cli("token", "revoke", "cron")
    assert "token_not_found" in cli("token", "revoke", "\udcff", status=1).stderr
    assert code(stack.http(token).get("/v1/whoami")) == (401, "unauthenticated")


def test_the_fleet_changes_only_from_the_revision_that_was_read(stack):
    read = stack.admin.get("/v1/fleet")
    fleet, tag = read.json() | {"routing": {"max_wait_ms": 900_000}}, {"If-Match": read.headers["ETag"]}
    assert code(stack.admin.put("/v1/fleet", json=fleet)) == (428, "revision_required")
    mistaken = stack.admin.put("/v1/fleet", content="routing:\n  fuzy: true\n", headers=tag)
    assert mistaken.status_code == 422 and "did you mean fuzzy" in mistaken.text
    for path in ("/v1/fleet?dry_run=true", "/v1/fleet"):
        assert "max_wait_ms" in stack.admin.put(path, json=fleet, headers=tag).json()["diff"]
    assert code(stack.admin.put("/v1/fleet", json=fleet, headers=tag)) == (412, "stale_revision")


def test_a_rollback_undoes_no_change_that_was_not_shown(stack):
    path = f"/v1/revisions/{open_ledger().fleet.fresh().revision}/rollback"
    stack.apply(routing={"max_wait_ms": 800_000})
    shown = {"If-Match": stack.admin.get(path).headers["ETag"]}
    stack.apply(routing={"max_wait_ms": 700_000})
    assert code(stack.admin.post(path)) == (428, "revision_required")
    assert code(stack.admin.post(path, headers=shown)) == (412, "stale_revision")
    assert open_ledger().fleet.fresh().fleet.routing.max_wait_ms == 700_000
    again = stack.admin.get(path)
    assert stack.admin.post(path, headers={"If-Match": again.headers["ETag"]}).json()["diff"] == again.json()["diff"]


def test_an_operator_decides_a_handover_once(stack, callers):
    operator, approval = callers["operator"], [{"id": "a", "capability": "pay.send", "approval": True}]
    for decision, body, status in (
        ("complete", {"result": 7}, "SUCCEEDED"),
        ("reject", None, "TERMINATED"),
        ("resume", {"params": {"sum": 2}}, "WAITING"),
    ):
        assert callers["producer"].run(None, {"sum": 1}, steps=approval)["status"] == "NEED_HANDOVER"
        [row] = operator.get("/v1/handovers").json()
        path = f"/v1/handovers/{row['handover_id']}"
        assert operator.get(path).json()["params"] == {"sum": 1}
        assert operator.post(f"{path}/{decision}", json=body).json()["status"] == status
        assert operator.post(f"{path}/{decision}", json=body).is_client_error


@pytest.mark.parametrize("path", ["/v1/tasks", "/v1/agents", "/v1/capabilities", "/v1/handovers"])
def test_pages_add_up_to_the_whole_list(stack, path):
    for _ in range(3):
        stack.admin.submit(None, steps=[{"id": "a", "capability": "pay.send", "approval": True}])
    whole, paged, url = stack.admin.get(path).json(), [], f"{path}?limit=1"
    while url:
        page = stack.admin.get(url)
        paged, url = paged + page.json(), page.links.get("next", {}).get("url")
    names = [[next(iter(row.values())) for row in rows] for rows in (whole, paged)]
    assert len(whole) > 1 and names[0] == names[1]
