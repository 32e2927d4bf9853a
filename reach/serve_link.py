"""Under `reach serve`: the agent's registration, and each attempt's way back to Reach, through the gateway."""

import json
import math
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, contextmanager, suppress
from typing import Any, BinaryIO

import httpx
from standardwebhooks import Webhook

from reach import client_stream
from reach.client import AsyncReachClient
from reach.client_files import GatewayAccess
from reach.conversations import Conversations, read_answer
from reach_routing.common.errors import ReachError
from reach_routing.common.payload import Object, dumps
from reach_routing.model.envelope import Event
from reach_tasks import event_loop, network
from reach_tasks.agents.chunks import Sink
from reach_tasks.telemetry.logs import log

_CUT_OFF = ("stale_reply", "cancelled", "deadline_exceeded")


class Registration:
    def __init__(self, gateway: str, token: str, card: Object) -> None:
        self._http = httpx.Client(
            base_url=gateway, timeout=10, verify=network.tls(), proxy=network.proxy_for(gateway), trust_env=False
        )
        self._gateway, self._agent_id = gateway, card["agent_id"]
        joined = self._post("/agent/register", card, token)
        self._token, self._pause_s = joined["token"], joined["heartbeat_ms"] / 1000
        self.verifier = Webhook(joined["webhook_secret"])
        #: It waits through any outage, as a tool in a worker does, since a `ReachError` would fail its step for good.
        self.client = AsyncReachClient(gateway, self._token, patience=math.inf)
        self.patient, self.once = self.client._gateway, Conversations(gateway, self._token, patience=0)

    def send_heartbeats(self) -> None:
        while True:
            time.sleep(self._pause_s)
            try:
                self._post("/agent/heartbeat", {"agent_id": self._agent_id}, self._token)
            except ReachError as error:
                log.warning("a heartbeat failed", cause=str(error))

    def _post(self, path: str, body: object, token: str) -> Object:
        response = None
        with suppress(httpx.RequestError):
            response = self._http.post(path, json=body, headers={"Authorization": f"Bearer {token}"})
        answer: Object = read_answer(response, self._gateway)
        return answer


class GatewayLink:
    """A tool's way back to Reach. The tool may outlive its attempt, since nothing can kill it.

    With `has_session`, a nested call that ends after the attempt raises: the session may have changed during the wait.
    """

    def __init__(
        self, registration: Registration, traceparent: str, reply_to: str, sink: Sink, *, has_session: bool
    ) -> None:
        self._client, self._patient, self._once = registration.client, registration.patient, registration.once
        self._traceparent, self._ticket, self._sink = traceparent, reply_to.rpartition("/")[2], sink
        self._files, self._has_session = GatewayAccess(self._patient, f"/v1/replies/{self._ticket}/files"), has_session
        #: The tool was refused something because its attempt or its task had ended. It may have caught that error.
        self.was_cut_off = False
        self.unsent_warnings: list[str] = []

    async def call(self, capability: str | None, params: Object, options: Object) -> Any:
        with self._noting_a_cut_off():
            try:
                result = await self._client.call(capability, params, traceparent=self._traceparent, **options)
            except ReachError:
                await self._check_attempt()
                raise
            await self._check_attempt()
            return result

    async def call_streaming(self, capability: str | None, params: Object, options: Object) -> AsyncGenerator[Object]:
        with self._noting_a_cut_off():
            task = await self._client.submit(capability, params, traceparent=self._traceparent, **options)
            async with aclosing(client_stream.events(self._patient, task["task_id"], None, is_relay=True)) as events:
                async for event in events:
                    if event["type"] == "end":
                        self.was_cut_off |= (event["task"]["error"] or {}).get("code") in _CUT_OFF
                        await self._check_attempt()
                    yield event

    def save(self, chunks: Iterable[bytes], name: str, media_type: str | None) -> Object:
        with self._noting_a_cut_off():
            return self._files.save(chunks, name, media_type)

    def open(self, file_id: str) -> BinaryIO:
        with self._noting_a_cut_off():
            return self._files.open(file_id)

    async def blocking_call(self) -> None:
        """A served tool waits for its call until its timeout."""

    def rejoin(self, keys: list[str]) -> None:
        self._ask("rejoined", dumps({"idempotency_keys": keys}))

    def store_checkpoint(self, name: str, entry: str, replayed: list[str]) -> None:
        self._ask("checkpoints", dumps({"name": name, "replayed": replayed, **json.loads(entry)}))

    def progress(self, text: str) -> None:
        with suppress(ReachError):  # a lost report should not fail the work
            self._post(self._once, "progress", text)

    def publish(self, event: Event) -> None:
        self._ask("events", event.model_dump_json())

    def warn(self, text: str) -> None:
        try:
            self._post(self._patient, "warnings", dumps({"text": text}))
        except ReachError:  # its attempt has ended, and the next one may take its reply
            self.unsent_warnings.append(text)

    def usage(self, reports: list[Object]) -> None:
        self._post(self._once, "usage", dumps(reports))

    def admit_request(self) -> int:
        return int(self._ask("requests", "{}")["wait_ms"])

    def stream(self, chunk: str | None) -> None:
        self._sink(chunk)

    async def _check_attempt(self) -> None:
        if self._has_session:
            await event_loop.run(self.rejoin, [])

    @contextmanager
    def _noting_a_cut_off(self) -> Iterator[None]:
        try:
            yield
        except ReachError as error:
            self.was_cut_off |= error.code in _CUT_OFF
            raise

    def _ask(self, route: str, body: str) -> Object:
        with self._noting_a_cut_off():
            return self._post(self._patient, route, body)

    def _post(self, gateway: Conversations, route: str, body: str) -> Object:
        return event_loop.complete(self._client._run_async(gateway.report(self._ticket, route, body)))
