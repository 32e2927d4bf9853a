"""One stack for each kind of archive. It has no control worker: the tests do the archiver's steps themselves."""

import httpx
import pytest
from sqlalchemy import text

from reach import submit_task
from reach.local.fakes import Answer
from reach.local.supervisor import reach
from reach.testing import Stack
from reach_tasks.ledger import keys
from tests.archives import POSTGRES, Postgres, Sqlite


class Site(Stack):
    def run_task(self, capability=None, params=None, **options):
        return self.wait(submit_task.delay(capability, params, **options).id, seconds=60)["task_id"]

    def copy(self):
        while self.ledger.outbox.backfill() or self.ledger.outbox.copy():
            pass

    def put_away(self):
        """Every finished task goes to the archive, and leaves Redis as if its time were up."""
        self.copy()
        for task_id in self.db.zrange(keys.LEAVING, 0, -1):
            self.db.hdel(keys.TASK + task_id.decode(), "pinned_until")
        for _ in range(3):  # a call leaves after its caller
            self.ledger.outbox.evict(10**9)

    def in_redis(self, task_id):
        return bool(self.db.exists(keys.TASK + task_id))

    def sql(self, statement, **values):
        with self.ledger.history.archive.database.writing(None) as connection:
            found = connection.execute(text(statement), values)
            return [tuple(row) for row in found] if found.returns_rows else None

    def http(self, token=None):
        headers = {"Authorization": f"Bearer {token or self.admin_token}"}
        return httpx.Client(base_url=self.gateway_url, headers=headers, timeout=60, trust_env=False)

    @property
    def db(self):
        return self.ledger.server.client()


def _reply(call):
    return Answer(status=422) if call["params"].get("fail") else Answer(call["params"])


@pytest.fixture(scope="module", params=[Sqlite, Postgres], ids=["sqlite", "postgresql"])
def site(request, tmp_path_factory):
    if request.param is Postgres and not POSTGRES:
        pytest.skip("needs PostgreSQL's server")
    with request.param() as archive, Site(tmp_path_factory.mktemp("archive")) as stack:
        stack.configure(archive_url=archive.url, files_url=tmp_path_factory.mktemp("files"))
        stack.archive = archive
        stack.agent("a", ["echo", {"name": "pay", "at_most_once": True}], _reply, version="1")
        stack.agent("b", "other", _reply, version="7")
        stack.agent("flaky", "flaky", Answer(status=422))
        stack.apply(aliases={"repeat": "echo"})
        stack.run(reach("worker", "--agent", "a", "--agent", "b", "--agent", "flaky"))
        stack.gateway()
        stack.python_agent("tests.tasks.archive.agents:Buyer")
        yield stack
