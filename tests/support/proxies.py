"""What may stand in front of a node or of the database: nginx, PgBouncer, and a faulty wire."""

import re
import socket
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.support.daemons import daemon, find, free_port, is_listening
from tests.support.databases import PASSWORD, USER
from tests.support.site import ROOT

NGINX = """
daemon off;
pid pid;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    include betimes.conf;
}
"""

PGBOUNCER = """
[databases]
* = host=127.0.0.1 port={database}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
"""


def nginx(ports):
    """Run `deploy/nginx.conf`, changed only in its addresses, and give its port."""
    text, nodes = (ROOT / "deploy/nginx.conf").read_text(), iter(ports)
    text, count = re.subn(r"10\.0\.0\.\d+:3000", lambda _: f"127.0.0.1:{next(nodes)}", text)
    assert count == len(ports)
    return nginx_with(text, "listen 8080;")


@contextmanager
def nginx_with(text, listen, main=""):
    """Run a configuration with its `listen` line moved to a free port, and give that."""
    program, port = find("nginx", "nginx-light"), free_port()
    assert listen in text
    with daemon() as process:
        process.write("betimes.conf", text.replace(listen, f"listen 127.0.0.1:{port};"))
        process.write("nginx.conf", main + NGINX)
        command = [program, "-p", process.home, "-c", "nginx.conf", "-e", "stderr"]
        process.start(command, lambda: is_listening(port))
        yield port


@contextmanager
def pgbouncer(url):
    """Give the URL of the same database through a pool of two connections in transaction mode."""
    program, port = find("pgbouncer", "pgbouncer"), free_port()
    with daemon() as process:
        process.write("ini", PGBOUNCER.format(database=urlsplit(url).port, port=port))
        process.write("users", f'"{USER}" "{PASSWORD}"\n')
        process.start([program, "ini"], lambda: is_listening(port))
        yield _on_port(url, port)


class Wire:
    """Relays connections to a database, which `url` then reaches, and fails on demand."""

    def __init__(self, url):
        self.drops_notifications = False
        self.dropped = 0
        self.delay = 0
        """Seconds that each request takes to reach the server."""
        self.loses_answer_to = None
        """Once: the connection is cut when the server has run a request that holds these bytes."""
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = _on_port(url, self._listener.getsockname()[1]) + "?sslmode=disable"
        self._links = []
        self._state = "sound"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Close every connection, and each new one."""
        self._state = "cut"
        for link in list(self._links):
            link.close()

    def stall(self):
        """Lose all that is sent. The connections that are made before `mend` stay so for ever."""
        self._state = "stalled"
        for link in list(self._links):
            link.is_stalled = True

    def mend(self):
        self._state = "sound"

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    link = _Link(self, client, socket.create_connection(("127.0.0.1", self._port)))
                except OSError:
                    client.close()
                    continue
                self._links.append(link)
                link.is_stalled = self._state == "stalled"
                link.close() if self._state == "cut" else link.start()


class _Link:
    def __init__(self, wire, client, server):
        self.is_stalled = False
        self._is_doomed = False
        self._wire, self._client, self._server = wire, client, server

    def start(self):
        # Both before either pump, which may close them at once.
        for end in (self._client, self._server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for pump in (self._up, self._down):
            threading.Thread(target=self._run, args=(pump,), daemon=True).start()

    def close(self):
        for end in (self._client, self._server):
            with end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def _run(self, pump):
        with suppress(OSError, ValueError):
            pump()
        if not self.is_stalled:
            self.close()

    def _up(self):
        while data := self._client.recv(65536):
            if (mark := self._wire.loses_answer_to) and mark in data:
                self._wire.loses_answer_to, self._is_doomed = None, True
            time.sleep(self._wire.delay)
            if not self.is_stalled:
                self._server.sendall(data)

    def _down(self):
        """Each message of the server's is a letter, its length, and the rest."""
        with self._server.makefile("rb") as stream:
            while len(head := stream.read(5)) == 5:
                message = head + stream.read(int.from_bytes(head[1:]) - 4)
                if self._is_doomed and head.startswith(b"Z"):
                    return
                if head.startswith(b"A") and self._wire.drops_notifications:
                    self._wire.dropped += 1
                elif not self.is_stalled and not self._is_doomed:
                    self._client.sendall(message)


def _on_port(url, port):
    return url.replace(f":{urlsplit(url).port}/", f":{port}/")
