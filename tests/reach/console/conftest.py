import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from reach.testing import Stack

PATIENCE_MS = 60_000
WATCH_POLICY = "addEventListener('securitypolicyviolation', (event) => breach(event.violatedDirective))"
REFRESH_SOONER = "const later = setTimeout; window.setTimeout = (run, ms) => later(run, ms / 3)"


class Site(Stack):
    def call(self, method, path, body=None, token=None):
        headers = {"Authorization": f"Bearer {token or self.admin_token}"}
        reply = httpx.request(method, self.gateway_url + path, json=body, headers=headers, timeout=60, trust_env=False)
        return reply.raise_for_status().json()

    def token(self, name, role):
        return self.call("POST", "/v1/tokens", {"name": name, "role": role})["token"]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Redis alone, shared by the tests of a file, which starts what it needs."""
    with Site(tmp_path_factory.mktemp("console")) as stack:
        yield stack


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("the console's tests need `chromium` on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser, site):
    """Opens an address and signs in. A script error, a breach of the policy or a token in a URL fails the test."""
    contexts, faults = [], []

    def opened(address="", token=None, beside=None, **options):
        """`beside` is a page in whose browser this opens as another tab, which needs no sign-in."""
        token = token or site.admin_token
        if not beside:
            contexts.append(browser.new_context(base_url=site.gateway_url, **options))
        page = (beside.context if beside else contexts[-1]).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.expose_function("breach", faults.append)
        page.add_init_script(f"{WATCH_POLICY}; {REFRESH_SOONER}")
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda r: (token in r.url or not r.url.startswith(site.gateway_url)) and faults.append(r))
        page.on("framenavigated", lambda frame: token in frame.url and faults.append(frame.url))
        page.goto(f"/{address}")
        if not beside:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not faults
