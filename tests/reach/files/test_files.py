"""Files, through a real gateway and real workers."""

import asyncio
import base64
import io
import json
import os
import shutil
import zipfile

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from reach import AsyncReachClient, File, ReachClient, ReachError, submit_task
from reach.testing import eventually
from reach_tasks.lifecycle import decisions, handovers, managing, reading

each_runtime = pytest.mark.parametrize("via", ["clerk", "served"])
CLERK = {"via": "clerk"}


def upload(http, content=b"hello", name="note.txt", **headers):
    return http.post("/v1/files", params={"name": name}, content=content, headers=headers).raise_for_status().json()


def fetch(http, file):
    return http.get(f"/v1/files/{file['$file']}")


def deferred(stack, http, **params):
    """A task's id, and the request that its attempt was sent."""
    task_id = http.submit("remote", {"do": "defer", **params})
    return task_id, call_of(stack, task_id)


def call_of(stack, task_id, number=1):
    calls = stack.fakes["remote"].calls
    return eventually(lambda: [each for each in calls if each["task_id"] == task_id][number - 1 :])[0]


@each_runtime
def test_tools_take_and_give_files(stack, via):
    with ReachClient(stack.gateway_url, stack.shop.token) as client:

        def call(capability, **params):
            return client.call(capability, params, metadata={"via": via}, timeout=60)

        doc = client.upload(b"hello", "note.txt")
        loud = client.file(call("shout", doc=doc))
        assert (loud.name, loud.size, loud.media_type, loud.read()) == ("loud-note.txt", 5, "text/plain", b"HELLO")
        packed, big = io.BytesIO(), os.urandom(6 * 2**20)
        with zipfile.ZipFile(packed, "w") as archive:
            archive.writestr("empty", b"")
            archive.writestr("big", big)
        pages = call("unzip", archives=[client.upload(packed.getvalue())])["pages"]
        assert [client.file(page).read() for page in pages] == [b"", big]
        assert client.file(call("thread")["made"]).read() == b"from a thread"
        passed = call("pass_on", doc=doc)
        assert passed["text"] == "olleh" and client.file(passed["made"]).read() == b"olleh"
        assert fetch(stack.rival, passed["made"]).status_code == 404
        with pytest.raises(ReachError, match="there is no file"):
            call("peek", file_id=upload(stack.rival)["$file"])
        with pytest.raises(ReachError, match="invalid_params"):
            call("shout", doc="note.txt")


def test_producers_upload_from_python_and_the_command_line(stack, cli):
    (cli.folder / "a.txt").write_text("one")
    task = submit_task.delay("shout", {"doc": File.upload(cli.folder / "a.txt")}, metadata=CLERK).get(60)
    assert File(task["result"]).read() == b"ONE"
    result = cli.json("submit", "remote", "--file", "docs=a.txt", "--file", "docs=a.txt", "--wait")["result"]
    assert [File(each).read() for each in result["docs"]] == [b"one", b"one"]
    assert "there is no file b.txt" in cli("submit", "remote", "--file", "doc=b.txt", status=2).stderr
    assert {"level": "ok", "subject": "files"}.items() <= next(
        each for each in cli.json("doctor") if each["subject"] == "files"
    ).items()
    doc = asyncio.run(AsyncReachClient(stack.gateway_url, stack.shop.token).upload(cli.folder / "a.txt"))
    assert (doc.name, doc.read()) == ("a.txt", b"one")


def test_a_url_opens_one_file_for_one_attempt_and_is_never_stored(stack):
    doc, other = upload(stack.shop), upload(stack.shop)
    task_id, call = deferred(stack, stack.shop, doc=doc | {"name": "forged", "url": "http://elsewhere/"})
    sent, agent = call["params"]["doc"], stack.stranger
    assert sent == doc | {"url": sent["url"]} and agent.get(sent["url"]).content == b"hello"
    assert agent.get(sent["url"].replace(doc["$file"], other["$file"])).status_code == 404
    assert agent.get(f"{call['reply_to']}/files/{other['$file']}").status_code == 404
    ticket = sent["url"].split("/")[-2]
    assert agent.post(f"/v1/replies/{ticket}", json={"result": 1}).status_code == 409
    agent.post(f"{call['reply_to']}/progress", json=sent).raise_for_status()
    agent.post(f"{call['reply_to']}/checkpoints", json={"name": "kept", "value": sent}).raise_for_status()
    agent.post(call["reply_to"], json={"result": sent, "meta": sent, "state": {"doc": sent}}).raise_for_status()
    assert stack.wait(task_id)["result"] == doc and agent.get(sent["url"]).status_code == 404
    assert agent.post(f"{call['reply_to']}/files", content=b"late").status_code == 409
    stored = b"".join(path.read_bytes() for path in (stack.folder / "redis").rglob("*.aof"))
    assert doc["$file"].encode() in stored and b"/v1/downloads/" not in stored


def test_a_caller_cannot_name_or_read_anothers_file(stack):
    theirs, shop = upload(stack.rival), stack.shop
    assert fetch(shop, theirs).status_code == 404 and fetch(stack.stranger, theirs).status_code == 401
    assert fetch(stack.admin, theirs).content == b"hello"
    for forged in (theirs, {"$file": "../records/x"}):
        assert shop.run("remote", {"deep": [{"doc": forged}]})["error"]["code"] == "invalid_params"
    literal = [{"id": "a", "capability": "remote", "params": {"doc": theirs}}]
    assert shop.run(None, steps=literal)["error"]["code"] == "invalid_params"
    built = [{"id": "a", "capability": "remote", "inputs": {"doc": "{'$file': params.id}"}}]
    task = shop.run(None, {"id": theirs["$file"]}, steps=built)
    assert task["error"]["code"] == "invalid_params" and "there is no file" in task["error"]["message"]
    assert not [call for call in stack.fakes["remote"].calls if call["task_id"] == task["task_id"]]
    own = upload(shop)
    assert shop.run(None, {"id": own["$file"]}, steps=built)["result"] == {"doc": own}
    otherwise = [{"id": "a", "wait_for": "x", "timeout_ms": 1, "otherwise": theirs}]
    shop.run(None, steps=otherwise)
    assert fetch(shop, theirs).status_code == 404


def test_an_agent_names_only_what_it_was_given_or_uploaded(stack):
    theirs, own, shop, agent = upload(stack.rival), upload(stack.shop), stack.shop, stack.stranger
    for file in (theirs, own):
        assert shop.run("remote", {"do": "name", "id": file["$file"]})["error"]["code"] == "invalid_result"
    task_id, call = deferred(stack, shop)
    for route, body in [("checkpoints", {"name": "a", "value": theirs}), ("events", {"name": "e", "payload": theirs})]:
        assert "there is no file" in agent.post(f"{call['reply_to']}/{route}", json=body).text
    nested = stack.holder("remote", "agent").post(
        "/v1/tasks",
        json={"capability": "remote", "params": {"doc": theirs}},
        headers={"traceparent": {name.lower(): value for name, value in call.headers.items()}["traceparent"]},
    )
    assert "there is no file" in nested.text
    forward = {"status": "forward", "capability": "remote", "params": {"doc": theirs}}
    assert agent.post(call["reply_to"], json=forward).json()["error"]["code"] == "invalid_result"
    assert stack.wait(task_id)["status"] == "FAILED" and fetch(shop, theirs).status_code == 404


def test_answers_signals_and_edits_carry_files(stack):
    theirs, own, shop = upload(stack.rival, b"theirs"), upload(stack.shop), stack.shop
    task_id, call = deferred(stack, shop)
    stack.stranger.post(call["reply_to"], json={"status": "suspend", "wait": {"id": "q", "question": "Which?"}})
    stack.wait(task_id, "NEED_INPUT")
    assert shop.post(f"/v1/tasks/{task_id}/signals/s", json={"data": theirs}).status_code == 422
    assert shop.post(f"/v1/tasks/{task_id}/answer", json={"answer": theirs}).status_code == 422
    message = {"messageId": "m", "taskId": task_id, "role": "ROLE_USER", "parts": [{"data": {"answer": theirs}}]}
    over_a2a = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    assert "there is no file" in shop.post("/a2a", json=over_a2a, headers={"A2A-Version": "1.0"}).text
    shop.post(f"/v1/tasks/{task_id}/answer", json={"answer": {"$file": own["$file"]}}).raise_for_status()
    assert "/v1/downloads/" in json.dumps(call_of(stack, task_id, 2)["waits"])

    task_id = shop.submit(None, steps=[{"id": "a", "capability": "remote", "approval": True}])
    stack.wait(task_id, "NEED_HANDOVER")
    [waiting], _ = handovers.page(stack.ledger, 1)
    with pytest.raises(ReachError, match="there is no file"):
        decisions.resume(stack.ledger, waiting["handover_id"], {"doc": {"$file": "0" * 32}}, "ann")
    decisions.resume(stack.ledger, waiting["handover_id"], {"doc": {"$file": theirs["$file"]}}, "ann")
    assert stack.wait(task_id)["result"] == {"doc": theirs} and fetch(shop, theirs).content == b"theirs"


@pytest.mark.parametrize("nested", ["tool", "step"])
def test_a_signals_file_reaches_the_nested_call_that_takes_it_and_those_who_get_its_result(stack, nested):
    doc, task_id = upload(stack.admin), stack.shop.submit("receive", {"nested": nested}, metadata=CLERK)
    stack.admin.post(f"/v1/tasks/{task_id}/signals/doc", json={"data": doc}).raise_for_status()
    assert stack.wait(task_id)["result"] == ["hello", doc]
    assert [fetch(each, doc).status_code for each in (stack.shop, stack.rival)] == [200, 404]


@pytest.mark.parametrize("name", ["../../x.html", 'a"\r\nSet-Cookie: b.svg', "报告\x00.js", "/etc/x.xhtml"])
def test_a_name_is_data_and_a_download_is_never_a_page(stack, name):
    doc = upload(stack.shop, b"<script>alert(1)</script>", name)
    headers = fetch(stack.shop, doc).headers
    assert doc["name"] == name and "set-cookie" not in headers and "/" not in headers["content-disposition"]
    assert headers["content-type"] == "application/octet-stream" and headers["x-content-type-options"] == "nosniff"
    assert headers["content-disposition"].startswith("attachment;") and "sandbox" in headers["content-security-policy"]
    assert (stack.files / "contents" / doc["$file"]).is_file()


def test_an_upload_over_the_limit_leaves_nothing(stack):
    before = set((stack.files / "contents").iterdir())
    with pytest.raises(ReachError, match="REACH_MAX_FILE_BYTES"):
        ReachClient(stack.gateway_url, stack.shop.token).upload(bytes(12 * 2**20 + 1))
    with pytest.raises(ReachError, match="REACH_MAX_FILE_BYTES"):
        File.upload(bytes(13 * 2**20))
    eventually(lambda: set((stack.files / "contents").iterdir()) <= before)
    assert upload(stack.shop, name="a.bin", **{"Content-Type": "image/png"})["media_type"] == "image/png"


def test_a_file_is_erased_with_the_last_task_that_names_it(stack):
    doc, shop = upload(stack.shop), stack.shop
    assert shop.run("nothing.like.it", {"doc": doc})["error"]
    first, again = (shop.run("shout", {"doc": doc}, metadata=CLERK, idempotency_key="k") for _ in range(2))
    second = shop.run("remote", {"doc": doc})
    assert again == first
    managing.delete(stack.ledger, first["task_id"])
    assert (fetch(shop, doc).status_code, fetch(stack.admin, first["result"]).status_code) == (200, 404)
    managing.delete(stack.ledger, second["task_id"])
    assert not [path for path in stack.files.rglob("*") if doc["$file"] in str(path)]


def test_a_file_that_no_task_named_is_erased_after_a_day(stack):
    old, fresh, named = (upload(stack.shop) for _ in range(3))
    stack.shop.run("remote", {"doc": named})
    cut_off, under_way = (stack.files / "contents" / f"{digit * 32}#1" for digit in "01")
    for path in (cut_off, under_way):
        path.write_bytes(b"half an upload")
    for path in (cut_off, *(stack.files / "contents" / file["$file"] for file in (named, old))):
        os.utime(path, (0, 0))
    eventually(lambda: fetch(stack.shop, old).status_code == 404, 90)
    assert fetch(stack.shop, fresh).is_success and fetch(stack.shop, named).is_success
    assert under_way.exists() and not cut_off.exists()


def test_an_outage_of_the_store_holds_up_only_the_steps_that_need_it(stack):
    records, doc = stack.files / "records", File.upload(b"later")
    asked = {"break_store": {"records": str(records)}, "shout": {"doc": doc}, "ping": {}}
    try:  # the agent has one slot
        giving, taking, plain = submit_task.delay_many(
            [{"capability": name, "params": params, "metadata": CLERK} for name, params in asked.items()]
        )
        assert plain.get(30)["result"] == "pong"
        assert not giving.ready() and not taking.ready()
        with pytest.raises(ReachError, match="cannot be used") as caught:
            submit_task.delay("peek", {"file_id": doc.id}, metadata=CLERK).get(30)
        events = reading.events(stack.ledger, caught.value.task["task_id"])
        assert "retryable" in [each.get("outcome") for each in events]
    finally:
        records.unlink()
        records.with_suffix(".away").rename(records)
    assert [File(each.get(30)["result"]).read() for each in (giving, taking)] == [b"just in time", b"LATER"]


def test_a_store_that_takes_no_writes_refuses_only_the_tasks_that_name_a_file(stack):
    doc = File.upload(b"unheld")
    (in_the_way := stack.files / "holds" / doc.id).parent.mkdir(exist_ok=True)
    in_the_way.symlink_to(in_the_way)
    try:
        refused, plain = submit_task.delay_many(
            [{"capability": "remote", "params": each} for each in ({"doc": doc}, {})]
        )
    finally:
        in_the_way.unlink()
    assert refused.code == "store_unavailable" and plain.get(30)["status"] == "SUCCEEDED"


def test_an_a2a_client_sends_a_part_and_gets_a_link(stack):
    def send(part):
        parts = [{"data": {"capability": "shout", "metadata": CLERK}}, part]
        params = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": parts}}
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params}
        return stack.shop.post("/a2a", json=body, headers={"A2A-Version": "1.0"}).json()

    raw = {"raw": base64.b64encode(b"hi").decode(), "filename": "a.txt"}
    task = send(raw)["result"]["task"]
    link = task["artifacts"][0]["parts"][1]
    assert link["filename"] == "loud-a.txt" and stack.shop.get(link["url"]).content == b"HI"
    assert link["url"].startswith(stack.gateway_url)
    assert send(raw)["result"]["task"]["id"] == task["id"]
    assert send({"url": link["url"]})["result"]["task"]["artifacts"][0]["parts"][1]["filename"] == "loud-loud-a.txt"
    assert "fetches no URL" in send({"url": stack.fakes["remote"].url})["error"]["message"]


def test_an_mcp_client_sends_a_data_url_and_reads_a_resource(stack):
    async def main():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {stack.shop.token}"}, trust_env=False) as http,
            Client(streamable_http_client(f"{stack.gateway_url}/mcp", http_client=http)) as client,
        ):
            doc = "data:text/plain;name=a.txt;base64,aGk="
            link = (await client.call_tool("shout", {"doc": doc}, meta={"reach": {"metadata": CLERK}})).content[1]
            assert link.name == "loud-a.txt"
            assert base64.b64decode((await client.read_resource(link.uri)).contents[0].blob) == b"HI"
            with pytest.raises(MCPError, match="file_not_found"):
                await client.read_resource(f"{stack.gateway_url}/v1/files/{upload(stack.rival)['$file']}")

    asyncio.run(main())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_console_saves_a_file(stack):
    from playwright.sync_api import sync_playwright

    task = stack.shop.run("shout", {"doc": upload(stack.shop, b"<b>hi</b>", "<i>.html")}, metadata=CLERK)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"{stack.gateway_url}/#/tasks/{task['task_id']}")
        page.locator("input[type=password]").fill(stack.admin_token)
        page.keyboard.press("Enter")
        with page.expect_download() as saving:
            page.get_by_role("link", name="Save loud-<i>.html").first.click()
        assert saving.value.path().read_bytes() == b"<B>HI</B>"
