"""Outgoing HTTP: proxies, private CAs, the User-Agent, and what servers ask for in return."""

import os
import shutil
import socket
import ssl
import subprocess
import time
from email.utils import formatdate

import httpx
import pytest
import ssrfguard

from reach import ReachClient, ReachError, submit_task
from reach.testing import Answer, eventually
from reach_routing.common.errors import Mistake
from reach_tasks import network
from reach_tasks.ledger import close_ledger
from reach_tasks.lifecycle import callbacks
from reach_tasks.protocols.http_transport import retry_after_ms
from tests.tasks.free_text.test_model import says

PROXY = "http://127.0.0.1:3128"


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        close_ledger()

    yield set_variables
    close_ledger()


@pytest.mark.parametrize(
    ("variables", "url", "proxy"),
    [
        ({"HTTP_PROXY": PROXY, "NO_PROXY": "a.test:81"}, "http://a.test:81/", None),
        ({"HTTP_PROXY": PROXY, "NO_PROXY": "a.test:81"}, "http://a.test:82/", PROXY),
        ({"HTTP_PROXY": PROXY}, "https://a.test/", None),
        ({"HTTP_PROXY": "127.0.0.1:3128"}, "http://a.test/", PROXY),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "fd00::/8, .a.test"}, "https://b.a.test/", None),
        ({"ALL_PROXY": PROXY, "NO_PROXY": "*"}, "https://a.test/", None),
        ({"all_proxy": "socks5://127.0.0.1:1080"}, "https://a.test/", "socks5://127.0.0.1:1080"),
        *(({"ALL_PROXY": PROXY}, f"http://{host}:81/", None) for host in ("LocalHost", "127.0.0.1", "[::1]")),
    ],
)
def test_which_proxy_a_url_gets(environment, variables, url, proxy):
    environment(**variables)
    assert network.proxy_for(url) == proxy
    httpx.HTTPTransport(proxy=proxy, verify=network.tls()).close()


def test_a_worker_names_a_bad_proxy_or_ca_file_at_start(stack, cli, environment):
    stack.agent("a", "x", endpoint="http://127.0.0.2:1/")
    stack.apply()
    environment(ALL_PROXY="ftp://me:secret@127.0.0.1")
    said = cli("worker", "--agent", "a", status=1).stderr
    assert "ALL_PROXY" in said and "secret" not in said
    environment(SSL_CERT_FILE=stack.folder / "missing.pem")
    assert "SSL_CERT_FILE" in cli("worker", "--control", status=1).stderr


def test_agents_the_model_and_webhooks_go_through_the_proxy(stack, environment):
    def answer(call):
        if "temperature" in call:
            return Answer(status=400, body={"error": {"message": "Unsupported parameter: 'temperature'"}})
        return says({"intents": ["far"], "params": {}}) if "messages" in call else "proxied"

    proxy = stack.fake("proxy", answer)
    environment(ALL_PROXY=proxy.url)
    stack.configure(llm_base_url="http://model.test/v1", llm_model="m", callback_allow="hooks.test")
    stack.agent("far", "far", endpoint="http://agent.test/")
    near = stack.agent("near", "near", "direct", headers={"user-agent": "ours"})
    stack.start(), stack.control(), stack.gateway()
    with ReachClient(stack.gateway_url, stack.admin_token) as client:
        assert client.call("near") == "direct"
    assert near.calls[0].headers["user-agent"] == "ours"
    assert submit_task.delay(request="one").get(timeout=30)["result"] == "proxied"
    submit_task.delay(request="two", callback_url="http://hooks.test/")
    eventually(lambda: len(proxy.calls) == 6)
    hosts = [call.headers["host"].removesuffix(".test") for call in proxy.calls]
    assert hosts == ["model", "model", "agent", "model", "agent", "hooks"]  # the refusal is remembered
    assert {call.headers["user-agent"] for call in proxy.calls} == {network.USER_AGENT}


def test_an_mcp_server_is_reached_through_the_proxy_too(stack, environment):
    proxy = stack.fake("proxy", Answer(status=503))
    environment(HTTP_PROXY=proxy.url)
    stack.agent("tools", "x", protocol="mcp", endpoint="http://tools.test/mcp")
    with pytest.raises(Mistake, match="HTTP 503"):
        stack.apply()
    sent = {(call.headers["host"], call.headers["user-agent"]) for call in proxy.calls}
    assert sent == {("tools.test", network.USER_AGENT)}


def test_a_proxy_is_given_only_a_callback_address_that_was_checked(environment, monkeypatch):
    def look_up(host, port, *_, **__):
        if host not in (known := {"listed.test": "127.0.0.2", "private.test": "127.0.0.3"}):
            raise socket.gaierror("no such name")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (known[host], port))]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    environment(ALL_PROXY=PROXY, REACH_CALLBACK_ALLOW="127.0.0.2")
    assert callbacks.route("http://listed.test:81/a?b")[1] == "http://127.0.0.2:81/a?b"
    assert callbacks.route("https://listed.test/")[1] == "https://listed.test/"
    for url in ("http://private.test/", "https://private.test/", "http://127.0.0.3/"):
        with pytest.raises(ssrfguard.SSRFGuardError):
            callbacks.route(url)
    with pytest.raises(OSError, match="no such name"):
        callbacks.route("https://unknown.test/")


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_a_private_ca_is_trusted_once_it_is_named(stack, environment):
    key, certificate = stack.folder / "key.pem", stack.folder / "cert.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ours"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = stack.fake("server", "trusted")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    url = server.url.replace("http:", "https:")
    stack.agent("a", "x", endpoint=url)
    [wary] = stack.start(retry_policy={"max_retries": 0})
    with pytest.raises(ReachError, match="CERTIFICATE_VERIFY_FAILED"):
        submit_task.delay("x").get(timeout=30)
    stack.kill(wary)
    environment(SSL_CERT_FILE=certificate, REACH_CALLBACK_ALLOW="127.0.0.1")
    stack.workers("a"), stack.control()
    assert submit_task.delay("x", callback_url=url).get(timeout=30)["result"] == "trusted"
    eventually(lambda: "webhook-id" in server.calls[-1].headers)


def test_the_wait_that_a_response_asks_for():
    assert retry_after_ms({"Retry-After": "2", "Retry-After-Ms": "1500.2"}) == 1501
    assert retry_after_ms({"retry-after": "2", "retry-after-ms": "soon"}) == 2000
    assert retry_after_ms({"retry-after": "-1"}) == 0
    assert 3_000_000 < retry_after_ms({"Retry-After": formatdate(time.time() + 3600, usegmt=True)}) <= 3_600_000
    for text in ("nan", "inf", "", "12:ab"):
        assert retry_after_ms({"retry-after": text, "retry-after-ms": text}) is None
    assert retry_after_ms({}) is None
