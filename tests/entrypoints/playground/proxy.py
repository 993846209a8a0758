"""A reverse proxy that serves a server under /tts, and can hold or end a stream half way."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PREFIX = "/tts"


class Proxy(ThreadingHTTPServer):
    """While `is_open` is clear, a stream waits after its first event. `ending` then applies:

    "whole" sends the rest, "polite" ends the body as if that were all, and "abrupt" hangs up.
    """

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream
        self.url = f"http://127.0.0.1:{self.server_port}{PREFIX}"
        self.ending = "whole"
        self.is_open = threading.Event()
        self.is_open.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if not self.path.startswith(f"{PREFIX}/"):
            self.send_error(404)
            return
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        del self.headers["content-length"]
        request = self.server.upstream.build_request(
            self.command, self.path.removeprefix(PREFIX), headers=self.headers.items(), content=body
        )
        reply = self.server.upstream.send(request, stream=True)
        with suppress(ConnectionError):
            self._relay(reply)
        reply.close()

    do_POST = do_GET

    def _relay(self, reply):
        self.send_response_only(reply.status_code)
        headers = {**reply.headers, "transfer-encoding": "chunked", "connection": "close"}
        for name in headers.keys() - {"content-length"}:
            self.send_header(name, headers[name])
        self.end_headers()
        if reply.headers["content-type"] != "text/event-stream":
            self._send_chunk(reply.read())
        else:
            for line in reply.iter_lines():
                self._send_chunk(f"{line}\n".encode())
                if not line:
                    self.server.is_open.wait()
                    if self.server.ending == "abrupt":
                        return
                    if self.server.ending == "polite":
                        break
        self._send_chunk(b"")

    def _send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


@contextmanager
def proxy_to(api):
    """It adds the key itself, so to its clients the server has none."""
    with Proxy(api) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.05,)).start()
        try:
            yield proxy
        finally:
            proxy.is_open.set()
            proxy.shutdown()
