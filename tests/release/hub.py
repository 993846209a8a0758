"""A stand-in for the Hugging Face Hub on 127.0.0.1, with one repository."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from tests.support.stand_in import stand_in

COMMIT = "1" * 40


@contextmanager
def hub(repository, files):
    """Yields its URL. `files` maps names to bytes."""
    digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
    tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": digests[n]} for n in files]
    info = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            file = re.fullmatch(f"/{repository}/resolve/[^/]+/(.+)", path)
            if file and file[1] in files:
                span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
                part = files[file[1]][int(span[1]) : int(span[2]) + 1] if span else files[file[1]]
                self.reply(206 if span else 200, part, ETag=f'"{digests[file[1]]}"')
            elif re.fullmatch(f"/api/models/{repository}/tree/[^/]+/?", path):
                self.reply(200, json.dumps(tree).encode())
            elif re.fullmatch(f"/api/models/{repository}(/revision/.+)?", path):
                self.reply(200, json.dumps(info).encode())
            else:
                self.reply(404, b"{}", **{"X-Error-Code": "EntryNotFound"})

        do_HEAD = do_GET

        def reply(self, status, body, **headers):
            self.send_response(status)
            for name, value in {
                "Content-Length": len(body),
                "X-Repo-Commit": COMMIT,
                **headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

    with stand_in(Handler) as url:
        yield url
