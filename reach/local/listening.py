"""Ports: finding one, and opening one with a plain message when it cannot be had."""

import socket

from reach_routing.common.errors import ReachError

_LOOPBACK = "127.0.0.1"


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        cause = f"cannot listen on {host}:{port}: {str(error.strerror).partition(' (while')[0]}"
        raise ReachError("port_unavailable", f"{cause}; choose another --port or --host") from None


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK, port)) == 0


def free_port() -> int:
    """An unused port. It is left in TIME_WAIT, so a server can bind it but the kernel gives it to nobody else."""
    with socket.create_server((_LOOPBACK, 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def claim_port(preferred: int) -> int:
    """`preferred`, unless it is in use or claimed by a process whose server is not listening yet.

    The claim is the UDP port of the same number, which is held until this process ends.
    """
    with socket.socket(type=socket.SOCK_DGRAM) as claim:
        try:
            claim.bind((_LOOPBACK, preferred))
            socket.create_server((_LOOPBACK, preferred)).close()
        except OSError:
            return free_port()
        claim.detach()
        return preferred
