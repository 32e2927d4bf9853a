"""An httpx transport on aiohttp. httpx's own takes four times the CPU, and slows further under hundreds of calls."""

import asyncio
import atexit
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache

import aiohttp
import httpx
from yarl import URL

from reach_tasks.network import tls

#: A connection that has been idle for this long is closed.
_IDLE_S = 15


class AiohttpTransport(httpx.AsyncBaseTransport):
    """Only a failure to connect is a `ConnectError`, since that is taken as proof that nothing was sent."""

    def __init__(self, *, reuse: bool) -> None:
        keeping = {"keepalive_timeout": _IDLE_S} if reuse else {"force_close": True}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=tls(), **keeping),
            timeout=aiohttp.ClientTimeout(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding"),
            auto_decompress=False,
            max_field_size=65_536,
        )
        atexit.register(self._close, asyncio.get_running_loop())

    def _close(self, loop: asyncio.AbstractEventLoop) -> None:
        """Closes the session at exit. Otherwise aiohttp prints a warning in a command's output."""
        with suppress(TimeoutError, RuntimeError):
            asyncio.run_coroutine_threadsafe(self._session.close(), loop).result(timeout=1)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        headers = [(name.decode(), value.decode()) for name, value in request.headers.raw]
        try:
            response = await self._session.request(
                request.method, _yarl(request.url), headers=headers, data=request.content or None, allow_redirects=False
            )
        except aiohttp.ClientConnectorError as error:
            raise httpx.ConnectError(str(error.os_error)) from None
        except aiohttp.ClientError as error:
            raise httpx.ReadError(_cause(error)) from None
        return httpx.Response(response.status, headers=response.raw_headers, stream=_Body(response))


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._response.content.readany():
                yield chunk
        except aiohttp.ClientError as error:
            raise httpx.ReadError(_cause(error)) from None

    async def aclose(self) -> None:
        self._response.release()  # it closes a connection whose reply was not read to its end


def _cause(error: aiohttp.ClientError) -> str:
    """aiohttp's own text for a malformed reply quotes that reply, and the URL."""
    return "the reply is not HTTP" if isinstance(error, aiohttp.ClientResponseError) else str(error)


@lru_cache(maxsize=1024)
def _yarl(url: httpx.URL) -> URL:
    return URL(str(url), encoded=True)
