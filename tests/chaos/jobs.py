"""What the campaign submits. A job has a number of its own, so the checker needs none of Reach's ids."""

import random

#: The kinds that are one workflow each: their steps, with what each depends on.
_WORKFLOWS = {
    "single": {"main": []},
    "graph": {"a": [], "b": ["a"], "c": ["a"], "d": ["b", "c"], "e": ["b"]},
    "approval": {"draft": [], "send": ["draft"]},
    "payment": {"check": [], "pay": ["check"], "ship": ["pay"]},
}
PAYMENT, PURCHASE, LIMITED, TURNS = "pay", "buy", "ask", ["turn1", "turn2", "turn3"]
STORY, STORY_CHUNKS = "tell", 20
#: Its agent suspends it once.
SLEEPER = "c"
#: More calls at once than the model's quota takes in a second. Each tenant sends more of them than its budget allows.
BURST, TENANTS = [f"spend{number}" for number in range(12)], [f"capped-{number}" for number in range(20)]
TOKENS, QUOTA_PER_S = 100, 800
#: In millionths of a dollar.
COST, RESERVATION, BUDGET = 3_001, 10_000, 300_000
#: The kinds that are one task for each step, sent one straight after another: their capabilities and further params.
_TASKS = {
    "purchase": {PURCHASE: ("shop.buy", {})},
    "refund": {"refund": ("shop.refund", {})},
    "new tools": {"status": ("shop.status", {}), "part": ("shop.refund", {"share": "half"})},
    "limited": {LIMITED: ("provider", {})},
    "story": {STORY: ("writer.tell", {})},
    "burst": dict.fromkeys(BURST, ("model", {})),
    "chat": dict.fromkeys(TURNS, ("work", {})),
}
SHAPES = _WORKFLOWS | {kind: {step: [] for step in steps} for kind, steps in _TASKS.items()}
SHAPES["purchase"][PAYMENT] = []  # the shop's own call
#: What the shop must do for each of its steps.
SHOP_DOES = {PURCHASE: "buy", "refund": "refund all", "status": "status", "part": "refund half"}
_WEIGHTS = {"single": 73, "graph": 5, "approval": 3, "payment": 4} | dict.fromkeys(_TASKS, 2) | {"story": 5, "burst": 1}
#: The first jobs need nothing of the new shop, so that they flow while it is deployed.
_BEFORE_DEPLOY = 150


def kinds(seed, count, among=tuple(SHAPES)):
    drawn = random.Random(seed).choices(among, [_WEIGHTS[kind] for kind in among], k=count)
    return ["refund" if kind == "new tools" and job < _BEFORE_DEPLOY else kind for job, kind in enumerate(drawn)]


def tenant_of(job):
    return TENANTS[job // 2500 % len(TENANTS)]


def agent_of(step):
    if step in BURST:
        return "model"
    return "shop" if step in SHOP_DOES else {PAYMENT: "bank", LIMITED: "provider", STORY: "writer"}.get(step, "work")


def tasks(job, kind):
    if kind in _WORKFLOWS:
        return [{"workflow": kind, "params": {"job": job}, "idempotency_key": str(job)}]
    return [
        {"capability": capability, "params": {"job": job, "step": step, **more}, "idempotency_key": f"{job} {step}"}
        | ({"session_id": f"chat-{job}"} if step in TURNS else {})
        | ({"tenant": tenant_of(job)} if step in BURST else {})
        for step, (capability, more) in _TASKS[kind].items()
    ]


def workflows():
    return {
        kind: {
            "steps": [
                {"id": step, "capability": agent_of(step), "depends_on": needs, "approval": step == "send"}
                for step, needs in shape.items()
            ]
        }
        for kind, shape in _WORKFLOWS.items()
    }
