"""A task before it is stored: where it comes from, and the record that it will have."""

from dataclasses import dataclass, field

from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object
from reach_routing.fleet.access import DIRECT, Caller
from reach_routing.model.catalog import Catalog
from reach_routing.model.orders import End, Order, new_steps
from reach_routing.model.plans import Plan
from reach_routing.model.steps import Failure, Step
from reach_routing.model.tenants import SYSTEM_TENANT, own_tenant
from reach_routing.model.usage import micros
from reach_routing.selection.router import HealthReader
from reach_routing.workflows.submissions import Submission
from reach_tasks.ledger import Ledger, keys
from reach_tasks.ledger.records import Head, State, TaskView
from reach_tasks.ledger.tasks import NewTask, ParentAttempt
from reach_tasks.lifecycle.launch import BATCH, first_batch, fits_one_call, orders_for
from reach_tasks.settings import settings
from reach_tasks.telemetry import tracing

BANDS = {"high": 1, "normal": 2, "low": 3}
_REFUSED_AT_ONCE = ("invalid_params", "too_large", "call_cycle", "capability_not_found")


@dataclass(slots=True)
class Origin:
    """Everything about a submission that its producer does not choose freely."""

    caller: Caller = DIRECT
    task_id: str | None = None
    delay_ms: int | None = None
    start_at: int | None = None
    #: The running attempt that makes this call: task, step and lease.
    parent: ParentAttempt | None = None
    #: Fields that override those of the task's `Head`.
    head: Object = field(default_factory=dict)
    #: Who waits for its end, as a JSON list of one: a producer's own Celery canvas, or an envelope agent.
    listener: str | None = None
    #: For a task that Reach itself submits: the plan to run, and whether it is hidden from listings.
    plan: Plan | None = None
    is_system: bool = False
    #: A rerun may bring its plan too, but is new work, which a spent budget refuses.
    is_rerun: bool = False
    #: For a webhook or a response: the task whose result it delivers, which does not expire until then.
    delivers: str | None = None
    #: More fields for the task's hash.
    fields: dict[str, str | None] = field(default_factory=dict)


def routed(
    ledger: Ledger,
    task_id: str,
    submission: Submission,
    params: str,
    origin: Origin,
    catalog: Catalog,
    agents: HealthReader,
) -> tuple[TaskView, NewTask]:
    """Like `unrouted`, with orders for the first steps. Raises for errors that should refuse the submission."""
    plan = origin.plan or submission.plan(catalog, settings())
    origin.caller.check_calls(plan.capabilities)
    task, new = unrouted(ledger, task_id, submission, params, origin, plan, catalog)
    first = [Step(id=each.id, version=1) for each in new.new_steps if not each.needs][:BATCH]
    unchecked = orders_for(task, first, catalog, agents, 0)
    checked = (_unless_refused(order, submission) for order in unchecked)
    orders = first_batch(checked)
    for _ in checked:  # the rest are routed once the task is stored, but may refuse it now
        pass
    # Whether a nested call repeats an earlier one can be told only once it is stored.
    may_repeat = origin.parent and not plan.capabilities.isdisjoint(catalog.leads_to_at_most_once)
    if origin.delay_ms is None and origin.start_at is None and not may_repeat and fits_one_call(orders):
        new.orders = orders
    return task, new


def _unless_refused(order: Order, submission: Submission) -> Order:
    if isinstance(order, End) and order.error and order.blocks and _is_refusal(order.error, submission):
        where = "" if submission.capability else f"step {order.step}: "
        raise ReachError(order.error.code, where + order.error.message)
    return order


def _is_refusal(error: Failure, submission: Submission) -> bool:
    return error.code in _REFUSED_AT_ONCE or (bool(submission.capability) and error.code == "expression_failed")


def fingerprint(submission: Submission, origin: Origin) -> str:
    """Tells a repeat from a conflict. It covers the tenant, so reusing a task id for another tenant conflicts."""
    is_own = submission.tenant in (None, own_tenant(origin.caller.owner))
    return submission.fingerprint() if is_own else keys.owned(submission.tenant or "", submission.fingerprint())


def unrouted(
    ledger: Ledger, task_id: str, submission: Submission, params: str, origin: Origin, plan: Plan, catalog: Catalog
) -> tuple[TaskView, NewTask]:
    """A view of the new task, and the record for the ledger to store, with no step routed yet."""
    options, owner = settings(), origin.head.get("owner", origin.caller.owner)
    name, planning = submission.name(plan), plan.is_planning
    named = None if submission.tenant == own_tenant(owner) else submission.tenant
    head = Head(
        **{
            **tracing.of_producer(),
            "name": name,
            "asked": submission.capability if submission.capability != name else None,
            "owner": owner,
            "for_tenant": SYSTEM_TENANT if origin.is_system else named,
            "is_scoped": named is not None,
            "may_call": origin.caller.may_call if planning else ("*",),
            "session_id": submission.session_id,
            "metadata": submission.metadata,
            "callback_url": submission.callback_url,
            "agents_own": origin.caller.role == "agent" and not origin.parent,
        }
        | origin.head
    )
    # The calls of a step belong to the step, so that its fallback agent rejoins them too.
    key_owner = f"{origin.parent.task}|{origin.parent.step}" if origin.parent else head.scope
    follows_up = bool(submission.callback_url or origin.listener) or None
    state = {
        "plan": plan.digest,
        "tenant": head.tenant,
        "budget": None if submission.budget_usd is None else micros(submission.budget_usd),
        "band": BANDS[submission.priority],
        "deadline_ms": submission.deadline_ms,
        "keep_succeeded_ms": int(options.keep_succeeded_s * 1000),
        "keep_finished_ms": int(options.keep_finished_s * 1000),
        "idempotency": submission.idempotency_key and keys.owned(key_owner, submission.idempotency_key),
        "follows_up": follows_up,
        "follow_up": follows_up,
        "workflow": bool(submission.workflow or submission.steps) or None,
        "planning": planning or None,
        "chore": origin.is_system or bool(head.shadow) or None,
        "shadow": bool(head.shadow) or None,
        "delivers": origin.delivers,
    }
    if submission.session_id:
        state |= {
            "session": head.session_key,
            "session_mode": None if submission.session_mode == "queue" else submission.session_mode,
            "keep_session_ms": int(options.keep_session_s * 1000),
        }
    task = TaskView(ledger, task_id, head, State(plan=plan.digest), {"params:": params})
    task.plan = plan
    return task, NewTask(
        task=task_id,
        state=state,
        fields={
            "plan": plan.text,
            "outline": plan.outline,
            "request": submission.request,
            "params:": params,
            "listeners": origin.listener,
            **origin.fields,
        },
        new_steps=new_steps(plan.steps),
        revision=catalog.revision,
        fingerprint=fingerprint(submission, origin) if submission.idempotency_key or origin.task_id else None,
        delay_ms=origin.delay_ms,
        start_at=origin.start_at,
        caller=origin.parent,
        is_owed=origin.plan is not None and not (head.shadow or origin.is_rerun),
    )
