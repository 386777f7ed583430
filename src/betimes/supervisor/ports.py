"""Choosing the address on which a child process will listen."""

import socket

from betimes.supervisor.config import StartError


def check_address(host: str, port: int) -> tuple[str, int]:
    """The address to listen on, or StartError if it is taken. Port 0 picks a free one."""
    # Granian sets SO_REUSEPORT, so it would quietly share a port with another Granian.
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(address)
            probe.listen()
            if not port:
                _reserve(probe)
            return probe.getsockname()[0], probe.getsockname()[1]
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise StartError(
            f"cannot listen on port {port} of {host}: {reason}; choose another with -p or -b"
        ) from None


def connect(host: str, port: int) -> socket.socket:
    """Connect to what listens on this machine's `host`, which may be a wildcard."""
    own = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return socket.create_connection((own, port), timeout=1)


def _reserve(listener: socket.socket) -> None:
    """Leave the port in TIME_WAIT: the system then gives it to no program that asks for port 0."""
    with connect(*listener.getsockname()[:2]):
        listener.accept()[0].close()
