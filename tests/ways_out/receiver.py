"""A local receiver for `sink webhook`. The judge of signatures is the standard's own library."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from standardwebhooks import Webhook


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, text = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        body = Webhook(server.secret).verify(text, dict(self.headers)) if server.secret else json.loads(text)
        server.before_answer(body)
        with server.lock:
            status = server.status_of(body)
            server.posts.append((self.headers["webhook-id"], status, body))
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Set `status_of` to choose each answer. `posts` has each post's id, status and body."""

    request_queue_size = 64

    def __init__(self, secret=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.secret, self.lock, self.posts = secret, threading.Lock(), []
        self.url = f"http://127.0.0.1:{self.server_port}/alerts?key=hidden"
        self.status_of = lambda body: 204
        self.before_answer = lambda body: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def taken(self):
        """Each id's first post that succeeded."""
        return list({post_id: body for post_id, status, body in list(self.posts) if status == 204}.values())
