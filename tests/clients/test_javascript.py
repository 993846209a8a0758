"""cartesia-js, in Node and in Chromium, and LiveKit's Node plugin."""

import json
import os
import select
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler

import pytest

from tests.entrypoints.api import KEY, VOICES, from_pcm, wav_of
from tests.entrypoints.playground.browser import PLAIN_HOST, chromium
from tests.entrypoints.test_bad_disks import file_of
from tests.support.tiny import hear

NODE = Path(__file__).with_name("node")
IN_A_PAGE = """async ([url, token]) => {
  const { Cartesia } = await import("/node_modules/@cartesia/cartesia-js/index.mjs");
  const { speak } = await import("/cartesia.js");
  return speak(Cartesia, url, token).catch((error) => error.status ?? String(error));
}"""


@pytest.fixture(scope="module", autouse=True)
def set_up(api, high):
    subprocess.run(["npm", "install", "--silent"], cwd=NODE, check=True)
    for name in ("Ann", "Damaged"):
        api.upload(name, wav_of(high), ref_text="Red blue.").raise_for_status()
    yield
    for name in ("Ann", "Damaged"):
        api.delete(f"{VOICES}/{name}")


def node(*arguments, **env):
    command = ["node", *arguments]
    return json.loads(subprocess.check_output(command, cwd=NODE, env=os.environ | env, timeout=300))


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def behind_tls(port, certificate):
    """cartesia-js opens its socket with `wss`, whatever its base URL is."""
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-addext",
    ]
    files = "-keyout", certificate.with_suffix(".key"), "-out", certificate
    subprocess.run([*command, "subjectAltName=IP:127.0.0.1", *files], check=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, certificate.with_suffix(".key"))

    class Relay(BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                tls.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection(("127.0.0.1", port)) as server,
            ):
                peers = {client: server, server: client}
                while data := (ready := select.select(peers, [], [])[0][0]).recv(1 << 16):
                    peers[ready].sendall(data)

    with serving(Relay) as tls_port:
        yield f"https://127.0.0.1:{tls_port}"


def test_cartesia_js_gets_a_token_and_a_page_of_another_origin_speaks_with_it(api, tmp_path):
    with (
        behind_tls(api.server.port, certificate := tmp_path / "test.pem") as url,
        serving(partial(SimpleHTTPRequestHandler, directory=NODE)) as port,
        chromium("--ignore-certificate-errors") as browser,
    ):
        in_node = node("backend.cjs", f"{url}/cartesia", KEY, NODE_EXTRA_CA_CERTS=certificate)
        token, page = in_node["token"], browser.new_page()
        page.goto(f"http://{PLAIN_HOST}:{port}/")
        in_page = page.evaluate(IN_A_PAGE, [f"{url}/cartesia", token])
        name, _, signature = token.rsplit(".", 2)
        assert page.evaluate(IN_A_PAGE, [f"{url}/cartesia", f"{name}.1.{signature}"]) == 401
    for got in (in_node, in_page):
        assert hear(from_pcm(bytes(got["bytes"])), 24_000) == (["purple", "tiger"], ["high"] * 2)
        assert hear(from_pcm(bytes(got["streamed"])), 24_000).text == "yellow monkey"
        assert got["listing"] == 403
    assert signature not in api.server.log.read_text()


def test_no_error_leaves_a_turn_of_livekits_hanging(api, voices_folder):
    file_of(voices_folder / "uploaded", "Damaged").write_bytes(b"")
    turns = [
        {"voice": "nobody", "text": ["Red blue."]},
        {"voice": "Ann", "text": ['<break time="99s"/>Red blue.', "Green."]},
        {"voice": "Ann", "text": ["Purple tiger."]},
        {"voice": "Damaged", "text": ["Red blue."]},
    ]
    endings = node("livekit.js", f"{api.server.url}/cartesia", KEY, json.dumps(turns))
    assert "hangs" not in endings
    assert [ending["samples"] > 0 for ending in endings] == [False, False, True, False]
    assert "Store this voice again" in endings[3]["errors"][0]
