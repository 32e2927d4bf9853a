"""`protocol: a2a`: send a message, and follow the task that it starts."""

import hashlib
import time
from dataclasses import replace

from a2a.utils import errors

from reach_routing.common.payload import Object, dumps
from reach_routing.fleet.discovery import Listed, Listing
from reach_routing.model.outcomes import Kind, Outcome
from reach_routing.model.steps import Remote
from reach_tasks.protocols.a2a.agent_cards import best_interface, fetch_card
from reach_tasks.protocols.a2a.replies import chunks_of, outcome_of, question_of
from reach_tasks.protocols.a2a.wire import Interface, Refused
from reach_tasks.protocols.call import AgentRequest, Call, Failed, Protocol

_CARD_KEPT_S = 30
#: A cancel waits this long for the id of the task that a message starts, so that there is something to cancel.
_AWAIT_ID_S = 5


class Adapter(Protocol):
    has_remote_work = True

    def __init__(self) -> None:
        self._interfaces: dict[str | None, Interface] = {}

    def discover(self, outgoing: AgentRequest) -> Listing:
        card = fetch_card(outgoing)
        self._interfaces[outgoing.card.endpoint], warnings = best_interface(card, outgoing.card.endpoint or "")
        skills = [
            Listed(name=skill.id, description=skill.description or skill.name, examples=list(skill.examples))
            for skill in card.skills
        ]
        return Listing(skills, warnings)

    def __call__(self, call: Call) -> Outcome:
        interface, remote = self._interface(call), call.step.remote
        task = self._task(call, remote) if remote else _start(interface, call)
        if remote and remote.question and remote.question == question_of(task):
            task = self._answer(interface, call, remote, task)
        outcome = _outcome(interface, task, remote)
        if outcome.chunks:
            call.stream.mirror(outcome.chunks)
        return outcome

    def look(self, outgoing: AgentRequest, remote: Remote) -> Outcome:
        return _outcome(self._interface(outgoing), self._task(outgoing, remote), remote)

    def cancel(self, outgoing: AgentRequest, remote: Remote) -> None:
        try:
            self._interface(outgoing).ask(outgoing, "CancelTask", {"id": remote.id})
        except Refused as refused:
            if refused.outcome.kind is not Kind.REFUSED:  # else it has ended, is gone, or cannot be cancelled
                raise

    def _answer(self, interface: Interface, call: Call, remote: Remote, task: Object) -> Object:
        """Send what a person said to the task's question. Gives the task as it then stands."""
        answer = {name: call.params[name] for name in remote.edited if name in call.params} or call.params
        message = {"messageId": _message_id(call, remote.id, remote.question), "taskId": remote.id}
        message |= {"contextId": task["contextId"]} if task.get("contextId") else {}
        try:
            return interface.send(call, message, _lone_text(answer) or dumps(answer), call.params)
        except Refused as refused:
            if refused.error is not errors.UnsupportedOperationError:
                raise
            task = self._task(call, remote)  # it may have ended meanwhile, on an answer sent before
            if question_of(task) == remote.question:
                raise
            return task

    def _task(self, outgoing: AgentRequest, remote: Remote) -> Object:
        try:
            return self._interface(outgoing).ask(outgoing, "GetTask", {"id": remote.id, "historyLength": 1})
        except Refused as refused:
            if refused.error is not errors.TaskNotFoundError:
                raise
        cause = "the agent no longer knows the task that it had started"
        raise Failed(Outcome(Kind.RETRYABLE, cause=cause, remote=Remote(id=remote.id, ended=True)))

    def _interface(self, outgoing: AgentRequest) -> Interface:
        """Cached only briefly, since the worker that notices a change of the agent's card may be another one."""
        endpoint = outgoing.card.endpoint
        if endpoint not in self._interfaces or time.monotonic() > self._interfaces[endpoint].read_at + _CARD_KEPT_S:
            try:
                self.discover(outgoing)
            except Failed as failed:
                raise Failed(replace(failed.outcome, did_not_happen=True)) from None
        return self._interfaces[endpoint]


def _outcome(interface: Interface, task: Object, known: Remote | None) -> Outcome:
    outcome = outcome_of(task, known)
    outcome.chunks = chunks_of(task) if interface.streams else None
    return outcome


def _start(interface: Interface, call: Call) -> Object:
    text = _lone_text(call.params) if call.params.keys() <= {"request", "text"} else None
    message = {"messageId": _message_id(call, call.task.state.round)}
    call.delay_abort(_AWAIT_ID_S)
    return interface.send(call, message, text or dumps(call.params), None if text else call.params)


def _message_id(call: Call, *occasion: object) -> str:
    """The same for every try at one message, so that an agent can tell a repeat."""
    return hashlib.sha256(dumps([call.idempotency_key, *occasion]).encode()).hexdigest()[:32]


def _lone_text(params: Object) -> str | None:
    [value] = params.values() if len(params) == 1 else [None]
    return value if isinstance(value, str) else None
