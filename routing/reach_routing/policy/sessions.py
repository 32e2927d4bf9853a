"""What an agent sees of a session, and what its reply adds to it."""

import json
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from reach_routing.common.limits import Limits
from reach_routing.common.payload import Object, dumps
from reach_routing.model.cards import Card
from reach_routing.model.outcomes import Outcome

KEPT_TURNS = 8
_LONGEST_MESSAGE = 8000
#: What a summary takes in JSON beside its text.
_SUMMARY_KEY_CHARS = 16


class Turn(BaseModel, defer_build=True):
    """One question and its answer. A private turn is seen only by the agent that gave it."""

    task_id: str
    agent_id: str
    asked: str
    answered: str
    private: bool

    def messages(self) -> list[Object]:
        return [
            {"role": "user", "content": self.asked},
            {"role": "assistant", "agent_id": self.agent_id, "content": self.answered},
        ]


class Session(BaseModel, defer_build=True):
    """Values are JSON text, as the ledger keeps them."""

    state: dict[str, str] = {}
    turns: list[str] = []
    #: Turns that wait for their summary.
    older: list[str] = []
    summary: str = ""
    dropped: int = 0
    #: A step of this task gave a private reply, which later steps may repeat.
    tainted: bool = False

    def read_turns(self) -> list[Turn]:
        return [Turn.model_validate_json(text) for text in self.turns]

    @property
    def summary_text(self) -> str:
        gone = f"({self.dropped} earlier turn{'s' * (self.dropped > 1)} dropped)" if self.dropped else ""
        return f"{self.summary} {gone}".strip()


@dataclass(slots=True)
class Writes:
    state: dict[str, str] = field(default_factory=dict)
    turn: str | None = None
    private: bool = False


def _may_touch(card: Card, key: str) -> bool:
    scope, colon, _ = key.partition(":")
    return not colon or scope in card.scopes


def view(session: Session, card: Card) -> Object:
    """`messages`, `summary` and `state` for one agent. Under a budget, the oldest history goes first."""
    state = {key: json.loads(text) for key, text in session.state.items() if _may_touch(card, key)}
    turns = [turn.messages() for turn in session.read_turns() if not turn.private or turn.agent_id == card.agent_id]
    summary = session.summary_text
    if card.context_budget is not None:
        state, room = _state_within(card.context_budget, state, card.context_keys)
        turns, room = _turns_within(room, turns)
        summary = summary if len(summary) + _SUMMARY_KEY_CHARS <= room else ""
    return {"messages": [message for turn in turns for message in turn], "summary": summary, "state": state}


def _state_within(room: int, state: Object, always: list[str]) -> tuple[Object, int]:
    """The keys in `always` and whichever others fit, and the room that is left."""
    kept = {}
    for key in sorted(state, key=lambda key: key not in always):
        if (size := _size({key: state[key]})) <= room or key in always:
            kept[key], room = state[key], room - size
    return kept, room


def _turns_within(room: int, turns: list[list[Object]]) -> tuple[list[list[Object]], int]:
    """The latest turns that fit, and the room that is left."""
    first = len(turns)
    while first and (size := _size(turns[first - 1])) <= room:
        first, room = first - 1, room - size
    return turns[first:], room


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False))


def writes(
    session: Session, card: Card, outcome: Outcome, task_id: str, asked: Any, limits: Limits
) -> tuple[Writes, list[str]]:
    """What a successful reply changes, and a warning for each refused write. With no `asked`, it adds no turn."""
    state = {key: dumps(value) for key, value in outcome.state.items() if _may_touch(card, key)}
    warnings = [
        f"state key {key} was not written: {card.agent_id} lacks its scope" for key in outcome.state.keys() - state
    ]
    if state and sum(len(key) + len(text) for key, text in (session.state | state).items()) > limits.max_payload_bytes:
        state, warnings = {}, [*warnings, limits.refusal("max_payload_bytes", "state was not written").message]
    private = outcome.private or session.tainted or any(":" in key for key in outcome.state)
    if asked is None:
        return Writes(state, None, private), warnings
    turn = Turn(
        task_id=task_id, agent_id=card.agent_id, asked=_words(asked), answered=_words(outcome.result), private=private
    )
    return Writes(state, turn.model_dump_json(), private), warnings


def _words(value: object) -> str:
    text = value if isinstance(value, str) else dumps(value)
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}…"
