"""What an agent sees of a session, and what its reply adds to it."""

import json
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from reach_routing.fleets.cards import Card
from reach_routing.limits import Limits
from reach_routing.outcomes import Outcome
from reach_routing.payload import Object, dumps

KEPT_TURNS = 8
_LONGEST_MESSAGE = 8000


class Turn(BaseModel):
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


class Session(BaseModel):
    """Values are JSON text, as the ledger keeps them."""

    state: dict[str, str] = {}
    turns: list[str] = []
    summary: str = ""
    dropped: int = 0
    #: A step of this task gave a private reply, which later steps may repeat.
    tainted: bool = False

    def read_turns(self) -> list[Turn]:
        return [Turn.model_validate_json(text) for text in self.turns]

    @property
    def told(self) -> str:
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
    state = {key: text for key, text in session.state.items() if _may_touch(card, key)}
    turns = [turn.messages() for turn in session.read_turns() if not turn.private or turn.agent_id == card.agent_id]
    summary = session.told
    if (room := card.context_budget) is not None:
        kept = {key: text for key, text in state.items() if key in card.context_keys}
        room -= sum(len(json.dumps({key: json.loads(text)}, ensure_ascii=False)) for key, text in kept.items())
        for key, text in state.items():
            if key not in kept and (size := len(json.dumps({key: json.loads(text)}, ensure_ascii=False))) <= room:
                kept[key], room = text, room - size
        fitting: list[list[Object]] = []
        while turns and (size := len(json.dumps(turns[-1], ensure_ascii=False))) <= room:
            fitting.insert(0, turns.pop())
            room -= size
        state, turns, summary = kept, fitting, summary if len(summary) + 16 <= room else ""
    return {
        "messages": [message for turn in turns for message in turn],
        "summary": summary,
        "state": {key: json.loads(text) for key, text in state.items()},
    }


def writes(
    session: Session, card: Card, outcome: Outcome, task_id: str, asked: Any, limits: Limits
) -> tuple[Writes, list[str]]:
    """What a successful reply changes, and a warning for each write that is refused. No `asked`, no turn."""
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
