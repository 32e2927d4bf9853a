import re
from functools import cache

import httpx
import jsonschema_rs
import pytest

from reach.gateway import create_app
from reach.testing import Stack


@cache
def openapi():
    return create_app().openapi()


def check_against_openapi(response):
    """Every JSON reply that any of these tests gets must be one that the OpenAPI document describes."""
    request, status = response.request, str(response.status_code)
    for path, methods in openapi()["paths"].items():
        operation = methods.get(request.method.lower())
        if operation and re.fullmatch(re.sub(r"{\w+}", "[^/]+", path), request.url.path):
            described = operation["responses"].get(status) or operation["responses"].get(f"{status[0]}XX")
            assert described, f"{request.method} {path} is not said to answer {status}: {response.read()}"
            if response.headers.get("content-type") == "application/json":
                response.read()
                schema = described["content"]["application/json"]["schema"]
                jsonschema_rs.validate(schema | {"components": openapi()["components"]}, response.json())


class Http(httpx.Client):
    def __init__(self, url, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        hooks = {"response": [check_against_openapi]}
        super().__init__(base_url=url, headers=headers, timeout=90, event_hooks=hooks, verify=False, trust_env=False)
        self.token = token

    def run(self, capability, params=None, **options):
        """The settled document, or the refusal."""
        task = {"capability": capability, "params": params, **options}
        return self.post("/v1/tasks?wait=60", json=task).json()

    def submit(self, capability, params=None, **options):
        sent = self.post("/v1/tasks", json={"capability": capability, "params": params, **options})
        return sent.raise_for_status().json()["task_id"]


class GatewayStack(Stack):
    def __enter__(self):
        self._clients = []
        self.admin, self.stranger = self.http(self.admin_token), self.http(None)
        return super().__enter__()

    def __exit__(self, *error):
        for client in self._clients:
            client.close()
        super().__exit__(*error)

    def http(self, token, port=None):
        self._clients.append(Http(f"http://127.0.0.1:{port or self.gateway_port}", token))
        return self._clients[-1]

    def holder(self, name, role="producer", **rights):
        """A client with a new token."""
        made = self.admin.post("/v1/tokens", json={"name": name, "role": role, **rights}).raise_for_status().json()
        client = self.http(made["token"])
        client.webhook_secret = made["webhook_secret"]
        return client


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Redis alone, shared by the tests of a file, which starts what it needs."""
    with GatewayStack(tmp_path_factory.mktemp("gateway")) as stack:
        yield stack
