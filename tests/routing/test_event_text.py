import pytest

from reach_routing.model.event_text import sentence


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ({"type": "routed", "lost": {}, "route": 0}, "routed to a, the only candidate (route 1)"),
        ({"type": "routed", "lost": {"b": "paused"}, "waits": "offline"}, "waits for a: offline; not b: paused"),
        ({"type": "retrying", "attempt": 2, "delay_ms": 1500}, "attempt 2 failed; the next try is in 1.5 s"),
        ({"type": "decided", "decision": "resume", "by": "ana", "edited": ["n"]}, "resumed by ana, who edited n"),
        ({"type": "progress", "data": {"done": True}}, 'progress: {"done":true}'),
        ({"type": "progress", "data": "x" * 400}, f"progress: {'x' * 300}…"),
        ({"type": "failed", "error": {"code": "agent_failed", "message": "for operators"}}, "failed"),
        ({"type": "some_new_kind", "by": "ana"}, "some new kind by ana"),
    ],
)
def test_an_event_in_words(event, expected):
    assert str(sentence({"agent_id": "a", **event})) == expected
