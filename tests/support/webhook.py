"""A receiver of notifications on loopback, which can be made to fail or to hang."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def listening(handler, tls=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class QuietHandler(BaseHTTPRequestHandler):
    def reply(self, status, body=b""):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


class _Handler(QuietHandler):
    def do_POST(self):
        hook, status = self.server, self.server.status
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.attempts.append((self.path, self.headers))
        hook.answering.wait()
        if status == 200:
            hook.bodies.append(body)
        self.reply(status)


@contextmanager
def webhook(tls=None):
    """Answers `status`, while `answering` is set. `bodies` holds what it accepted."""
    with listening(_Handler, tls) as hook:
        hook.status, hook.attempts, hook.bodies, hook.answering = 200, [], [], threading.Event()
        hook.incidents = lambda: [one for body in hook.bodies for one in body["incidents"]]
        hook.answering.set()
        try:
            yield hook
        finally:
            hook.answering.set()
