"""A real nginx on 127.0.0.1, with the configuration that is shipped."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.entrypoints.api import wait_for
from tests.release.packaging import ROOT
from vllm_voxtalker.bench.local_server import HOST, free_port

AROUND = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    log_format tries "$upstream_addr|$upstream_status";
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    include speech.conf;
}
"""


def find_nginx():
    """`make nginx` unpacks one into .venv."""
    folders = [str(ROOT / ".venv" / "nginx" / "usr" / "sbin"), *os.get_exec_path(), "/usr/sbin"]
    if not (program := shutil.which("nginx", path=os.pathsep.join(folders))):
        (pytest.fail if os.environ.get("REQUIRE_NGINX") else pytest.skip)("needs nginx")
    return program


class Nginx:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self._folder = folder

    def tries(self):
        """For each request that has ended, the port and the status of each replica it went to."""
        found = []
        for line in (self._folder / "access.log").read_text().splitlines():
            addresses, statuses = line.split("|")
            ports = map(int, re.findall(r":(\d+)", addresses))
            found.append(list(zip(ports, map(int, re.findall(r"\d+", statuses)), strict=False)))
        return found

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


@contextmanager
def nginx(program, folder, ports):
    proxy, replicas = Nginx(folder), iter(ports)
    config = (ROOT / "deploy" / "nginx.conf").read_text()
    config, servers = re.subn(
        r"server \S+:8000", lambda _: f"server {HOST}:{next(replicas)}", config
    )
    config, listeners = re.subn(r"listen \d+", f"listen {HOST}:{proxy.port}", config)
    config, logs = re.subn(
        r"access_log \S+", "access_log access.log tries; access_log own.log", config
    )
    assert (servers, listeners, logs) == (len(ports), 1, 1)
    (folder / "speech.conf").write_text(config)
    (folder / "nginx.conf").write_text(AROUND)
    command = [program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: process.poll() is not None or proxy.is_listening())
            assert process.poll() is None, (folder / "error.log").read_text()
            yield proxy
        finally:
            process.terminate()
