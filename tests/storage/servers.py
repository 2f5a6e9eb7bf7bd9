"""A web server on loopback, which can be made to fail."""

import collections
import functools
import http.server
import io
import os
import threading
from contextlib import contextmanager
from pathlib import Path


class Files(http.server.SimpleHTTPRequestHandler):
    """Serves ranges and lists no folder, as a bucket's web address does."""

    def send_head(self):
        request = self.command, self.path, self.headers["Range"]
        self.server.asked[request] += 1
        fault = self.server.fault(self.path, self.server.asked[request])
        if fault == "dropped":
            return None
        if isinstance(fault, int):
            return self.send_error(fault)
        if not os.path.isfile(path := self.translate_path(self.path)):
            return self.send_error(404)
        data = Path(path).read_bytes()
        if wanted := self.headers["Range"]:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            data = data[first : last + 1]
            self.server.sent += len(data)
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", len(data))
        # With the folder, since a later test may get the same port.
        self.send_header("ETag", f'"{path}:{os.stat(path).st_mtime_ns}"')
        self.end_headers()
        return io.BytesIO(data[: len(data) // 2] if fault == "cut short" else data)

    def log_message(self, *message):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 128
    sent = 0

    def fault(self, path, attempt):
        """A status, "dropped", "cut short" or None. Tests replace it."""


@contextmanager
def serving(folder):
    with Server(("127.0.0.1", 0), functools.partial(Files, directory=folder)) as server:
        server.url, server.asked = f"http://127.0.0.1:{server.server_port}", collections.Counter()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
