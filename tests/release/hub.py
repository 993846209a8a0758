"""Stand-ins for the Hugging Face Hub and ModelScope on 127.0.0.1, each with one repository."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs

from tests.support.stand_in import stand_in
from tests.support.tiny import TINY

COMMIT = "1" * 40


def published_files():
    """The test checkpoint, with a tokenizer that names remote code, as the release's does."""
    files = {file.name: file.read_bytes() for file in Path(TINY).iterdir()}
    names = json.loads(files["tokenizer_config.json"]) | {
        "tokenizer_class": "VoxCPM2Tokenizer",
        "auto_map": {"AutoTokenizer": ["tokenization_voxcpm2.VoxCPM2Tokenizer", None]},
    }
    files["tokenizer_config.json"] = json.dumps(names).encode()
    return files | {"tokenization_voxcpm2.py": b"raise SystemExit('remote code ran')"}


class Replier(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.do_GET()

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


@contextmanager
def hub(repository, files):
    """Yields its URL. `files` maps names to bytes."""
    digests = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
    tree = [{"type": "file", "path": n, "size": len(files[n]), "oid": digests[n]} for n in files]
    info = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}

    class Handler(Replier):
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

    with stand_in(Handler) as url:
        yield url


@contextmanager
def modelscope(repository, files):
    """As `hub`."""
    listing = [
        {
            "Path": name,
            "Type": "blob",
            "Size": len(data),
            "Sha256": hashlib.sha256(data).hexdigest(),
        }
        for name, data in files.items()
    ]

    class Handler(Replier):
        def do_GET(self):
            path, _, query = self.path.removeprefix(f"/api/v1/models/{repository}").partition("?")
            (name,) = parse_qs(query).get("FilePath", [None])
            if path == "/repo" and name in files:
                self.reply(200, files[name])
            elif path == "/repo/files":
                self.reply(200, json.dumps({"Code": 200, "Data": {"Files": listing}}).encode())
            else:
                self.reply(404, b'{"Code": 404, "Message": "Not found"}')

    with stand_in(Handler) as url:
        yield url
