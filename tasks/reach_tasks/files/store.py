"""The folder or bucket that `REACH_FILES_URL` names. Only this module uses obstore, and only once it is needed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from reach_routing.common.errors import FilesUnavailable, ReachError
from reach_routing.common.limits import MIB
from reach_tasks import event_loop
from reach_tasks.settings import settings

if TYPE_CHECKING:
    from obstore import WritableFile
    from obstore.store import ObjectStore, RetryConfig

T = TypeVar("T")
#: S3's smallest part. An upload holds about four in memory.
_PART_BYTES, _PARTS_AT_ONCE = 5 * MIB, 2


def open_store() -> "Store":
    if not (url := settings().files_url):
        cause = "files need REACH_FILES_URL: a folder, or a bucket such as s3://NAME, that every process shares"
        raise ReachError("invalid_settings", cause)
    return event_loop.in_thread(_opened, url)


@cache
def _opened(url: str) -> "Store":
    from obstore.exceptions import BaseError
    from obstore.store import LocalStore, from_url

    retries: RetryConfig = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
    try:
        if url.startswith(("s3://", "gs://", "az://")):
            return Store(from_url(url, retry_config=retries))
        if "://" in (folder := url.removeprefix("file://")):  # such as memory://, which no other process would see
            raise ValueError("should be a folder, or start with s3://, gs:// or az://")
        path = Path(folder).expanduser().resolve()
        return Store(LocalStore(path, mkdir=True, automatic_cleanup=True), path)
    except (BaseError, OSError, ValueError) as error:
        raise ReachError("invalid_settings", f"REACH_FILES_URL: {_first_line(error)}") from None


class Store:
    """Its methods raise `FilesUnavailable` in an outage, and make their requests off the event loop."""

    def __init__(self, objects: "ObjectStore", folder: Path | None = None) -> None:
        self._objects, self._folder = objects, folder

    def read(self, key: str) -> bytes | None:
        return self._ask(lambda: bytes(self._objects.get(key).bytes()))

    def read_range(self, key: str, start: int, length: int) -> bytes | None:
        return self._ask(lambda: bytes(self._objects.get_range(key, start=start, length=length)))

    def write(self, key: str, content: bytes) -> None:
        self._must(lambda: self._objects.put(key, content, use_multipart=False))

    def write_stream(self, key: str, chunks: Iterable[bytes]) -> None:
        """If `chunks` raises, nothing is kept. They are read here and not by obstore, since they may come from it."""
        from obstore import open_writer

        writer = open_writer(self._objects, key, buffer_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)
        try:
            for chunk in chunks:
                self._must(partial(writer.write, chunk))
        except BaseException:
            with suppress(FilesUnavailable):  # a writer cannot abort, and a bucket would keep its parts
                self._ask(writer.close)
                self.delete(key)
            raise
        self._must(partial(_closed, writer))

    def delete(self, key: str) -> None:
        self._ask(lambda: self._objects.delete(key))

    def under(self, prefix: str) -> Iterator[tuple[str, float]]:
        """Each key, and when it was written."""
        pages = self._objects.list(prefix, chunk_size=200)
        while page := self._ask(lambda: next(pages, None)):
            yield from ((each["path"], each["last_modified"].timestamp()) for each in page)

    def delete_partial_writes(self, prefix: str, before: float) -> None:
        """In a folder, obstore writes to `KEY#1` and then renames it. It never lists what a killed process left."""
        for path in self._folder.glob(f"{prefix}/*#*") if self._folder else ():
            with suppress(OSError):  # it has just been renamed
                if path.stat().st_mtime < before:
                    path.unlink()

    def _must(self, write: Callable[[], object]) -> None:
        if self._ask(write) is None:
            raise _unavailable("there is no such bucket")

    def _ask(self, action: Callable[[], T]) -> T | None:
        """None if there is no such object."""
        from obstore.exceptions import BaseError, NotFoundError

        try:
            return event_loop.in_thread(action)
        except (FileNotFoundError, NotFoundError):
            return None
        except (BaseError, OSError) as error:
            raise _unavailable(_first_line(error)) from None


def _unavailable(cause: str) -> FilesUnavailable:
    return FilesUnavailable(message=f"the file store (REACH_FILES_URL) cannot be used: {cause}")


def _closed(writer: "WritableFile") -> bool:
    writer.close()
    return True


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0][:300]
