"""Opening a port, with a plain message when it cannot be had."""

import socket

from reach_routing.errors import ReachError


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        raise ReachError(
            "port_unavailable", f"cannot listen on {host}:{port} ({error.strerror}); choose another with --port"
        ) from None


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
