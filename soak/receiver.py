"""A webhook receiver that verifies with the standard's own library, and notes what it gets."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

from soak.history import History


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def receiver(history: History, secret: str, kind: str) -> Iterator[str]:
    """Gives its host and port. It turns away the first delivery of a job that `stumbles`."""
    seen: set[str] = set()

    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_POST(self) -> None:
            length = int(self.headers.get("content-length", -1))
            body = self.rfile.read(max(length, 0))
            if len(body) != length:
                return  # Its sender was killed.
            is_signed = False
            with suppress(WebhookVerificationError):
                is_signed = bool(Webhook(secret).verify(body, dict(self.headers)))
            message = json.loads(body)
            name = message["data"]["name"]
            is_taken = name in seen or not message["data"].get("stumbles")
            seen.add(name)
            history.note(
                kind,
                name=name,
                due=datetime.fromisoformat(message["timestamp"]).timestamp(),
                message=self.headers["webhook-id"],
                is_signed=is_signed,
                is_taken=is_taken,
            )
            self.send_response(204 if is_taken else 500)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
