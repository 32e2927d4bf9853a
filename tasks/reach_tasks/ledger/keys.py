"""Every name that Reach uses in Redis. The Lua scripts write them as `KEY.NAME`.

A name that ends with a colon or a dot takes an id after it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

from reach_routing.model.cards import CONTROL

FORMAT_VERSION = 2

FORMAT = "reach:format"  # string: the format version
FLEET = "reach:fleet"  # hash: revision, document, handover policy, the digests of known fleet files
REVISIONS = "reach:revisions"  # hash: revision → author, time and diff
DOCUMENTS = "reach:documents"  # hash: revision → the fleet as it stood
AT_MOST_ONCE = "reach:at-most-once"  # set of capabilities
SCHEDULES = "reach:schedules"  # hash: a schedule's name → how far it has got
TOKENS = "reach:tokens"  # hash: a token's SHA-256 → its holder
TOKEN_NAMES = "reach:token-names"  # hash: name → the SHA-256s of its tokens
WEBHOOK_SECRETS = "reach:webhook-secrets"  # hash: caller → secret

TASK = "reach:task:"  # hash: state, head, plan, and each step's state, params and result
BLOBS = "reach:blobs:"  # hash: the large parts of a task's payloads, each under its hash
EVENTS = "reach:events:"  # list; also the channel that announces a change
STREAM = "reach:stream:"  # stream: chunks, and the other events that a task's readers get
TICKET = "reach:ticket:"  # string, under a ticket's SHA-256: the stream that it opens, and the token that made it
DONE = "reach:done:"  # list with one entry once the task is final, for `.get()` to block on
CALLS = "reach:calls:"  # set: the tasks that this task's agents submitted
REPEATS = "reach:repeats:"  # kept a day: which messages made a nested call, and what a gateway request began
IDEMPOTENCY = "reach:idempotency:"  # string: a task id and its fingerprint
INDEX = "reach:index:"  # sorted set of tasks for OPEN and each final status, by time
SESSION = "reach:session:"  # string
SESSION_BLOBS = "reach:session-blobs:"  # hash: the blobs of a session's tasks, and how many hold each
HOLDS = "reach:holds:"  # hash: those of them that one task holds
SNAPSHOTS = "reach:snapshots:"  # hash: a session as its running tasks see it, and how many hold each such text
TURNS = "reach:turns:"  # sorted set: a session's unfinished tasks, by whose turn it is
INTERRUPTED = "reach:interrupted:"  # sorted set: the tasks that this task has interrupted, until each is stopped
RESETS = "reach:resets:"  # list: pages of the steps that one retry has yet to reset
HANDOVERS = "reach:handovers"  # sorted set: open handovers by time
CLOSED_HANDOVER = "reach:closed-handover:"  # string: how it was closed, for whoever comes too late
HANDOVER_STEPS = "reach:handover-steps"  # hash: handover → step
QUESTIONS = "reach:questions:"  # hash: the open questions of a task and of its calls → the step that asks
NESTED_HANDOVERS = "reach:nested-handovers:"  # hash: the open handovers of a task's calls → their ids and reason
WAITERS = "reach:waiters:"  # sorted set for a task and a signal's name: the steps that wait for it, by time
SUSPENDED = "reach:suspended"  # hash: agent → how many of its steps are suspended

ARCHIVE = "reach:archive"  # hash, present while there is an archive: which it is, and how far the archiver has got
OUTBOX = "reach:outbox"  # sorted set: finished tasks whose copy is missing or behind, by when they ended
LEAVING = "reach:leaving"  # sorted set: finished tasks, by when they leave Redis if they are archived by then
ERASING = "reach:erasing"  # sorted set: deleted tasks whose copy may remain, by when they began
ERASED = "reach:erased:"  # string, for a minute after a delete: a copy that was read before must not come back
STAGED = "reach:staged:"  # the keys of a task on its way back from the archive

DUE = "reach:due"  # sorted set: whatever the sweeper must look at, by time
LEASES = "reach:leases"  # sorted set: running steps by the end of their lease
BUSY = "reach:busy"  # set: agents with steps queued or held
SWEEPER = "reach:sweeper"  # string: whose turn it is
IDENTITY = "reach:identity"  # string: random, so that a file store can tell this Redis from another
FILES_TURN = "reach:files-turn"  # string: present until unused files are next to be looked for
HEADROOM = "reach:headroom"  # string: bytes that may be submitted before memory is looked at again
TOTALS = "reach:totals:"  # hash per hour: finished tasks, counted
USAGE = "reach:usage:"  # hash per minute, hour and day: tenant, agent, capability and model → tokens and cost
AGENTS_USAGE = "reach:agents-usage"  # hash: agent → its tokens and cost over all time
TENANTS_USAGE = "reach:tenants-usage"  # hash: tenant → the same
OBSERVATIONS = "reach:observations"  # list: attempts and ratings that nothing has learnt from yet
LESSONS = "reach:lessons"  # hash: each rollout's evidence, and each adaptive route's standings
EXAMPLES = "reach:examples"  # hash: task → the request that it taught the matcher
EXAMPLES_VERSION = "reach:examples-version"  # string: it changes whenever they do
COMPARISONS = "reach:comparisons"  # sorted set: the latest comparisons, by when they began
COMPARISON = "reach:comparison:"  # hash: what a comparison has counted, and how many copies it has dropped
PAIRS = "reach:pairs:"  # hash: a comparison's copies that are still to be counted
DRAWN = "reach:drawn:"  # list: live steps that a shadow stage is about to copy
SHADOWS = "reach:shadows:"  # set: the copies of a task's steps and of its calls' steps
HAS_LLM = "reach:has-llm"  # string: present if the control pool has a model
ANSWERED = "reach:answered:"  # string: the task that holds a model's answer to one exact question
PLANNED = "reach:planned:"  # list per caller: their latest tasks that a model planned

REPLICATED = "reach:replicated"  # a channel, written to so that WAIT has a write to wait for
PULSE = "reach:pulse"  # hash: when a worker or a sweeper last wrote, and until when none is judged lost

AGENT = "reach:agent:"  # hash: limits, breaker, liveness
WORKERS = "reach:workers:"  # sorted set: an agent's workers by the end of their presence
QUEUED = "reach:queued:"  # sorted set: steps with a message in the agent's queue
HELD = "reach:held:"  # sorted set: steps that wait in the ledger for room
BACKING_OFF = "reach:backing-off:"  # sorted set: steps that wait to try the agent again, by when
VERSIONS = "reach:versions:"  # sorted set: the versions of a Python agent's class, by when each was first seen
LIVE_VERSIONS = "reach:live-versions:"  # sorted set: the same, by the end of their workers' presence
RUNNING = "reach:running:"  # hash: lease → step
CALLING = "reach:calling:"  # set: leases whose attempts have called another agent
REMOTE = "reach:remote:"  # sorted set: work under way at an agent, by when to look at it or cancel it
REFRESHED = "reach:refreshed:"  # string: present until an agent's list of capabilities is due to be read again
COUNTS = "reach:counts:"  # hash: an agent's attempts by capability, outcome and duration
TALLY = "reach:tally:"  # hash: an agent's successes and failures in each of the last minutes
RECENT = "reach:recent:"  # list: an agent's latest attempts

LINE = "reach:line:"  # sorted set, under AGENT|TENANT: steps that wait for their tenant's turn
ROTA = "reach:rota:"  # sorted set: the tenants that share an agent, by whose turn it is
FRONT_ROTA = "reach:front-rota:"  # sorted set: those of them that may have nested calls waiting
SET_ASIDE = "reach:set-aside:"  # list, under AGENT|BAND: one of Celery's lists, while tenants share its agent
TENANTS = "reach:tenants"  # hash: tenant → its weight and limits
TENANT_STEPS = "reach:tenant-steps"  # hash: how many of each tenant's steps wait, and run
SPENT = "reach:spent:"  # hash per day and per month: tenant → millionths of a dollar
DEAREST = "reach:dearest:"  # hash per tenant: capability → the most that its recent attempts used
UNANSWERED = "reach:unanswered:"  # string, under a lease, for an hour: an attempt whose agent may yet report usage
UNPRICED = "reach:unpriced"  # hash: agent → its latest tokens that had no price, under a budget
QUOTA = "reach:quota:"  # hash: limits, and what its windows hold
RESERVED = "reach:reserved"  # hash: limit → what running attempts hold of it
PARKED = "reach:parked:"  # sorted set, under AGENT|LIMIT: steps that wait for room under a budget or a max_running
ADMITTED = "reach:admitted:"  # sorted set, under AGENT|LIMIT: those that were let through, until they start
PARKED_AGENTS = "reach:parked-agents:"  # set: the agents that have steps parked at a limit
REACHED_LIMITS = "reach:reached-limits"  # sorted set: limits with parked steps, by when to look at them again

QUEUE = "reach.agent."  # Celery's list, one per priority band
CONTROL_QUEUE = CONTROL.agent_id
FRONT_LISTS = 2


def queue(agent_id: str) -> str:
    return CONTROL_QUEUE if agent_id == CONTROL.agent_id else QUEUE + agent_id


def queue_lists(queue: str) -> list[str]:
    """In the order in which workers read them. The first `FRONT_LISTS` are the front band.

    kombu keeps a list for each priority. Those named 1 and 2 have the steps whose tenant's turn has come.
    """
    return [f"{queue}\x06\x16{priority}" if priority else queue for priority in (1, 0, 2, 3, 6, 9)]


def version_queue(agent_id: str, version: str) -> str:
    """Steps that only this version of a Python agent can serve. The separator is kombu's, as for a priority."""
    return f"{queue(agent_id)}\x06\x16v{version}"


def steps_by_task(refs: Iterable[str]) -> dict[str, list[str]]:
    """Sets and hashes name a step as `TASK|STEP`."""
    found = defaultdict(list)
    for ref in refs:
        task_id, _, step_id = ref.partition("|")
        found[task_id].append(step_id)
    return found


def scope(owner: str, tenant: str | None) -> str:
    """The owner of what a caller keeps for a tenant that it has named. Neither name has a line break."""
    return f"{owner}\n{tenant}" if tenant else owner


def owned(owner: str, name: str) -> str:
    """An id for a name that a caller chose, which no other caller can produce."""
    return hashlib.sha256(f"{len(owner)}:{owner}{name}".encode(errors="surrogatepass")).hexdigest()[:40]
