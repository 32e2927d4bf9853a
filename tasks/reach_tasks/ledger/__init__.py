"""The ledger: all that Reach keeps in Redis, and the only way to it. It is the truth; a Celery message is a hint.

Each part has a typed method for each thing that can be done, and each change of state is one script in `lua/`.
"""

from functools import cache

from reach_tasks.ledger.agents import Agents
from reach_tasks.ledger.attempts import Attempts
from reach_tasks.ledger.comparisons import Comparisons
from reach_tasks.ledger.connection import Connection
from reach_tasks.ledger.examples import Examples
from reach_tasks.ledger.fleet import StoredFleet
from reach_tasks.ledger.handovers import Handovers
from reach_tasks.ledger.history import History
from reach_tasks.ledger.journals import Journals
from reach_tasks.ledger.learning import Learning
from reach_tasks.ledger.notices import Notices
from reach_tasks.ledger.outbox import Outbox
from reach_tasks.ledger.reads import Reads
from reach_tasks.ledger.request_dedup import RequestDedup
from reach_tasks.ledger.schedules import Schedules
from reach_tasks.ledger.search import Search
from reach_tasks.ledger.server import Server
from reach_tasks.ledger.sessions import Sessions
from reach_tasks.ledger.streams import Streams
from reach_tasks.ledger.sweeps import Sweeps
from reach_tasks.ledger.tasks import Tasks
from reach_tasks.ledger.tenants import Tenants
from reach_tasks.ledger.tokens import Tokens
from reach_tasks.ledger.usage import UsageTotals
from reach_tasks.ledger.waits import Waits
from reach_tasks.ledger.workers import Workers
from reach_tasks.settings import settings


class Ledger:
    """Nothing is sent to Redis until a method is called."""

    def __init__(self, redis: Connection) -> None:
        self.server = Server(redis)
        self.fleet = StoredFleet(redis)
        self.agents = Agents(redis, self.server)
        self.tasks = Tasks(redis, self)
        self.attempts = Attempts(redis, self)
        self.handovers = Handovers(redis, self)
        self.journals = Journals(redis)
        self.waits = Waits(redis, self)
        self.reads = Reads(redis, self)
        self.search = Search(redis, self)
        self.history = History(redis, self)
        self.outbox = Outbox(redis, self)
        self.streams = Streams(redis, self)
        self.notices = Notices()
        self.schedules = Schedules(redis)
        self.sessions = Sessions(redis)
        self.sweeps = Sweeps(redis, self)
        self.workers = Workers(redis)
        self.usage = UsageTotals(redis, self)
        self.tenants = Tenants(redis)
        self.tokens = Tokens(redis)
        self.learning = Learning(redis)
        self.examples = Examples(redis)
        self.comparisons = Comparisons(redis)
        self.dedup = RequestDedup(redis)


@cache
def open_ledger() -> Ledger:
    """The process's ledger. Only an entry point calls this; it passes the ledger to whatever needs it."""
    return Ledger(Connection())


def close_ledger() -> None:
    """The next `open_ledger` reads the settings again."""
    if open_ledger.cache_info().currsize:
        open_ledger().server.disconnect()
        open_ledger().history.close()
    open_ledger.cache_clear()
    settings.cache_clear()
