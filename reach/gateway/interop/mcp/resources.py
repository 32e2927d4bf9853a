"""The files that results link to, for an MCP client that reads them as resources."""

import base64
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext

from reach.gateway.files import in_thread
from reach.gateway.interop import files
from reach_routing.common.errors import ReachError, StoreUnavailable
from reach_routing.common.limits import MIB
from reach_routing.fleet.access import Caller
from reach_tasks.files import contents
from reach_tasks.ledger import open_ledger
from reach_tasks.lifecycle import file_rights

#: A resource is sent whole, so it is in memory several times over.
_MOST_BYTES = 4 * MIB


async def list_none(context: ServerRequestContext[Any], params: object) -> types.ListResourcesResult:
    return types.ListResourcesResult(resources=[])


async def read(
    caller: Caller, context: ServerRequestContext[Any], params: types.ReadResourceRequestParams
) -> types.ReadResourceResult:
    try:
        record = await in_thread(file_rights.readable, open_ledger(), files.id_in(params.uri) or "", caller)
        if record.size > _MOST_BYTES:
            raise ReachError("too_large", "a file over 4 MiB is read by a GET of its URI, with the same token")
        blob = base64.b64encode(await in_thread(contents.read_from, record, 0, _MOST_BYTES)).decode()
    except ReachError as error:
        kind = types.INTERNAL_ERROR if isinstance(error, StoreUnavailable) else types.INVALID_PARAMS
        raise MCPError(kind, str(error), {"code": error.code}) from None
    return types.ReadResourceResult(
        contents=[types.BlobResourceContents(uri=params.uri, mime_type=record.media_type, blob=blob)]
    )
