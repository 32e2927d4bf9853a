"""A Redis of our own: the one on PATH, else conda-forge's Valkey, fetched once."""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import redis
from filelock import FileLock
from platformdirs import user_cache_path

from reach_routing.common.errors import ReachError

AppendFsync = Literal["always", "everysec", "no"]


def program(name: str | None = None) -> str:
    """The server of this name; with none, whichever there is."""
    if found := shutil.which(name or "redis-server") or shutil.which(name or "valkey-server"):
        return found
    if name == "redis-server":
        cause = "redis-server wrote this folder's data, and is no longer on PATH; put it back"
        raise ReachError("store_unavailable", cause)
    prefix = user_cache_path("agent-reach", ensure_exists=True) / "valkey"
    with FileLock(prefix.with_suffix(".lock")):
        if not (prefix / "complete").exists():
            print(
                f"No Redis on PATH: fetching Valkey from conda-forge into {prefix}, this once…",
                file=sys.stderr,
                flush=True,
            )
            _fetch(prefix)
            (prefix / "complete").touch()
    return str(prefix / "bin" / "valkey-server")


def _program_of(folder: Path) -> str:
    """A folder keeps its kind of server, since Redis and Valkey cannot always read each other's files."""
    kind = folder / "server"
    if not kind.exists():
        kind.write_text(Path(program()).name)
    return program(kind.read_text())


def _fetch(prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    async def solve_and_install() -> None:
        records = await solve(["conda-forge"], ["valkey-server"], virtual_packages=VirtualPackage.detect())
        await install(records, prefix, show_progress=sys.stderr.isatty())

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors share no base class
        advice = "install Redis 7 or Valkey, or set REACH_REDIS_URL"
        raise ReachError(
            "store_unavailable", f"could not fetch Valkey ({str(error).splitlines()[0]}); {advice}"
        ) from None


def command(folder: Path, port: int, password: str, appendfsync: AppendFsync = "always") -> list[str]:
    """The command for a durable Redis on loopback. The password goes in a file, where `ps` cannot show it."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = [
        "bind 127.0.0.1",
        f"port {port}",
        f"requirepass {password}",
        "appendonly yes",
        f"appendfsync {appendfsync}",
        'save ""',
        "maxmemory-policy noeviction",
    ]
    config = folder / "redis.conf"
    config.touch(mode=0o600)
    config.write_text("\n".join(lines) + "\n")
    return [_program_of(folder), os.fspath(config.resolve()), "--dir", os.fspath(folder.resolve())]


def url(port: int, password: str) -> str:
    return f"redis://:{password}@127.0.0.1:{port}/0"


def await_ready(address: str, is_running: Callable[[], bool], log: Path | None) -> None:
    with redis.Redis.from_url(address, retry=None, socket_timeout=2) as client:
        while is_running():
            try:
                client.ping()
                return
            except redis.RedisError:
                time.sleep(0.02)
    said = log.read_text(errors="replace").strip().rpartition("\n")[2] if log else ""
    raise ReachError("store_unavailable", f"Redis did not start: {said}")
