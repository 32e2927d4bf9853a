"""Messages on a pipe, each after its length. The pipes have no buffer, so a fork can close them at any moment."""

from typing import IO

_HEADER = 8


def send(pipe: IO[bytes], message: bytes) -> None:
    rest = memoryview(len(message).to_bytes(_HEADER) + message)
    while rest:
        rest = rest[pipe.write(rest) :]


def receive(pipe: IO[bytes]) -> bytearray:
    """Raises EOFError if the other end has closed."""
    return _read(pipe, int.from_bytes(_read(pipe, _HEADER)))


def _read(pipe: IO[bytes], size: int) -> bytearray:
    received = bytearray()
    while len(received) < size:
        if not (piece := pipe.read(min(size - len(received), 65_536))):
            raise EOFError
        received += piece
    return received
