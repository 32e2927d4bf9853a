"""Files through a gateway: for the clients, with a token, and for `reach serve`, under an attempt's `reply_to`."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO
from urllib.parse import quote

import httpx

from reach.conversations import Conversations, read_answer
from reach_routing.common.payload import Object
from reach_tasks.files import contents
from reach_tasks.files.file import Content, File, source_of

#: For each read and write, not for the whole file.
_TIMEOUT = httpx.Timeout(120, connect=10)


class GatewayAccess:
    """A transfer that breaks is not repeated, since its source may be one that cannot be read twice."""

    def __init__(self, gateway: Conversations, path: str = "/v1/files") -> None:
        self._gateway, self._url = gateway, gateway.url + path

    def upload(self, content: Content, name: str | None, media_type: str | None) -> File:
        with source_of(content, name) as (chunks, name):
            return File(self.save(chunks, name, media_type), self)

    def save(self, chunks: Iterable[bytes], name: str, media_type: str | None) -> Object:
        query, headers = {"name": contents.checked_name(name)}, {"Content-Type": media_type or contents.ANY_BYTES}
        response = None
        with suppress(httpx.TransportError), self._client() as http:
            response = http.post(self._url, params=query, content=chunks, headers=headers)
        reference: Object = read_answer(response, self._gateway.url)
        return reference

    def open(self, file_id: str) -> BinaryIO:
        """A copy in a temporary file, which goes when it is closed."""
        if not contents.is_id(file_id):
            raise contents.not_found(file_id)
        with ExitStack() as on_failure:
            copy = on_failure.enter_context(tempfile.TemporaryFile())
            with self._download(file_id) as response:
                copy.writelines(response.iter_bytes())
            copy.seek(0)
            on_failure.pop_all()
            return copy

    @contextmanager
    def _download(self, file_id: str) -> Iterator[httpx.Response]:
        try:
            with self._client() as http, http.stream("GET", f"{self._url}/{quote(file_id)}") as response:
                if response.status_code != 200:
                    response.read()
                    read_answer(response, self._gateway.url)
                yield response
        except httpx.TransportError:
            read_answer(None, self._gateway.url)

    def _client(self) -> httpx.Client:
        return httpx.Client(**self._gateway.options, headers=self._gateway.headers, timeout=_TIMEOUT)
