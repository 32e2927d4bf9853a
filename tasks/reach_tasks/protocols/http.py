"""`protocol: http`: POST the request, and read the reply."""

from reach_routing.model import outcomes
from reach_routing.model.outcomes import Kind, Outcome
from reach_tasks.protocols.call import Call, Protocol
from reach_tasks.protocols.http_transport import Answer, post_to_agent


class Adapter(Protocol):
    def __call__(self, call: Call) -> Outcome:
        match post_to_agent(call, call.request()):
            case Answer(status=202):
                return Outcome(Kind.DEFERRED)
            case Answer(body=body):
                return outcomes.of_body(body)
            case failure:
                return failure
