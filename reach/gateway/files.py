"""Routes for files. Each is streamed, on a thread of its own, so a slow one holds up nothing else."""

import asyncio
import hmac
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any, ParamSpec, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.responses import StreamingResponse

from reach.gateway.answering import answer
from reach.gateway.blocking import blocking_anonymous
from reach.gateway.guard import Anyone
from reach_routing.common.errors import ReachError
from reach_routing.common.limits import MIB
from reach_routing.common.payload import Object
from reach_tasks import event_loop
from reach_tasks.files import contents, links
from reach_tasks.files.access import OwnerAccess, StepAccess
from reach_tasks.files.contents import ANY_BYTES, Record
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import file_rights, replies
from reach_tasks.lifecycle.nested_calls import Attempt

P = ParamSpec("P")
T = TypeVar("T")
router = APIRouter(tags=["files"])
Name = Annotated[str, Query(description="What to call it. It is never used as a path.")]
_BYTES = {"content": {ANY_BYTES: {"schema": {"type": "string", "format": "binary"}}}}
_DOWNLOAD: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"*/*": {}}}}}
#: What clients send when they were told no type.
_UNTYPED = (ANY_BYTES, "application/x-www-form-urlencoded")
_could_run = re.compile(r"html|[/+]xml$|xsl|script|css|wasm|^multipart/").search
#: How long an upload may send nothing.
_IDLE_S = 60


class FileReference(BaseModel):
    file: str = Field(alias="$file")
    name: str
    size: int
    media_type: str


_UPLOAD: dict[str, Any] = {
    "status_code": 201,
    "response_model": FileReference,
    "openapi_extra": {"requestBody": _BYTES},
}


@router.post("/v1/files", **_UPLOAD)
async def upload(caller: Anyone, request: Request, name: Name = "file") -> Response:
    """The body is the file. Put the answer anywhere in a task's params."""
    return await _upload(request, name, OwnerAccess(caller.owner).save)


@router.get("/v1/files/{file_id}", **_DOWNLOAD)
async def download(file_id: str, caller: Anyone) -> Response:
    """A file of the caller's own, or one in its tasks' results."""
    return await _download(await in_thread(file_rights.readable, open_ledger(), file_id, caller))


@router.post("/v1/replies/{ticket}/files", **_UPLOAD)
async def upload_for_attempt(ticket: str, request: Request, name: Name = "file") -> Response:
    """A file for the result of a running attempt. The body is the file."""
    return await _upload(request, name, (await _access(ticket)).save)


@router.get("/v1/replies/{ticket}/files/{file_id}", **_DOWNLOAD)
async def download_for_attempt(ticket: str, file_id: str) -> Response:
    """A file that the attempt was given, has uploaded, or has from a nested call."""
    return await _download(await in_thread((await _access(ticket)).record, file_id))


@router.get(links.PATH + "{ticket}/{file_id}", **_DOWNLOAD)
async def download_by_url(ticket: str, file_id: str) -> Response:
    """The `url` in a reference that an attempt is sent. It is its own credential, until the attempt ends."""
    agent_id, lease, signature = replies.parts_of(ticket)
    attempt = await blocking_anonymous(Attempt.find, agent_id, lease)
    is_signed = attempt and hmac.compare_digest(signature.encode(), links.signature(attempt.step, file_id).encode())
    if not (is_signed and (record := await in_thread(contents.find, file_id))):
        raise ReachError("file_not_found", "this URL is not valid, or its attempt has ended")
    return await _download(record)


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    return await event_loop.run(event_loop.in_thread, partial(function, *args, **kwargs))


async def _access(ticket: str) -> StepAccess:
    attempt = await blocking_anonymous(replies.attempt_of, ticket)
    return StepAccess(attempt.task.id, attempt.step.id, attempt.task.head.trace_id)


async def _upload(request: Request, name: str, save: Callable[[Iterable[bytes], str, str | None], Object]) -> Response:
    loop, body = asyncio.get_running_loop(), request.stream()
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        raise ReachError("invalid_params", "send the file itself as the body, and not a form: curl --data-binary @FILE")

    async def next_piece() -> bytes:
        piece = bytearray()
        try:
            while len(piece) < MIB and (chunk := await asyncio.wait_for(anext(body, b""), _IDLE_S)):
                piece += chunk
        except TimeoutError:
            raise ReachError("invalid_params", f"the upload sent nothing for {_IDLE_S} s") from None
        return bytes(piece)

    pieces: Iterator[bytes] = iter(lambda: asyncio.run_coroutine_threadsafe(next_piece(), loop).result(), b"")
    return answer(await in_thread(save, pieces, name, None if media_type in _UNTYPED else media_type), 201)


async def _download(record: Record) -> Response:
    """The console shares this origin, so a browser must never show a file as a page, or load it as a script."""
    first = await in_thread(contents.read_from, record, 0)

    async def pieces(piece: bytes) -> AsyncIterator[bytes]:
        sent = 0
        while piece:
            yield piece
            piece = await in_thread(contents.read_from, record, sent := sent + len(piece))

    saved_as = re.sub(r"[\x00-\x1f\x7f/\\]", "_", record.name)[-200:]
    headers = {
        "Content-Type": ANY_BYTES if _could_run(record.media_type) else record.media_type,
        "Content-Length": str(record.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(saved_as, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return StreamingResponse(pieces(first), headers=headers)
