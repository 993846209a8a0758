"""Two API workers share one listener and one port."""

import resource
import socket
import time
from http.client import HTTPConnection

import psutil
import pytest

from tests.entrypoints.api import FLAGS, Api, settings_flag, wait_for
from tests.entrypoints.listening.test_word_times import timed
from tests.support.listening import WHISPER, assert_timed
from tests.support.server import serve

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    flags = *FLAGS, *settings_flag(listener=WHISPER), "--api-server-count", "2"
    with serve(*flags) as server:
        wait_for(lambda: server.log.read_text().count("Application startup complete") == 2)
        yield server


def processes(server, name):
    family = psutil.Process(server.process.pid).children(recursive=True)
    return [one for one in family if name in " ".join(one.cmdline())]


def held(process, port, status):
    return sum(
        one.laddr.port == port and one.status == status for one in process.net_connections("tcp")
    )


def ask(connection):
    connection.request("GET", "/health")
    with connection.getresponse() as reply:
        reply.read()
        return reply.status


def test_either_worker_times_and_checks_speech_with_the_one_listener(server):
    assert len(processes(server, "listener.worker")) == 1
    workers = processes(server, "APIServer")
    assert len(workers) == 2
    for stopped in workers:
        stopped.suspend()  # so that the other takes the connection
        try:
            with Api(server) as api:
                words, events = timed(api, "Red monkey, yellow computer.", verify=True)
        finally:
            stopped.resume()
        assert_timed(words, [(0, 3), (3, 7), (7, 11), (11, 16)])
        assert "verification" in events[-1]


def test_only_the_workers_hold_the_port(server):
    assert not held(psutil.Process(server.process.pid), server.port, psutil.CONN_LISTEN)
    with socket.socket() as second, pytest.raises(OSError, match="in use"):
        second.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        second.bind(("127.0.0.1", server.port))


def test_a_burst_of_connections_is_held_and_spread(server):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    workers = processes(server, "APIServer")
    burst = [HTTPConnection("127.0.0.1", server.port, timeout=60) for _ in range(1200)]
    for worker in workers:
        worker.suspend()
    try:
        for connection in burst:
            connection.connect()
    finally:
        for worker in workers:
            worker.resume()
    assert set(map(ask, burst)) == {200}
    assert min(held(one, server.port, psutil.CONN_ESTABLISHED) for one in workers) > 300
    for connection in burst:
        connection.close()


def test_an_idle_connection_is_kept_and_holds_up_no_drain(server):
    idle = HTTPConnection("127.0.0.1", server.port)
    assert ask(idle) == 200
    time.sleep(6)  # vLLM's own default is 5
    assert ask(idle) == 200
    family = processes(server, "")
    server.process.terminate()
    assert server.process.wait(60) == 0
    idle.close()
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in family))
    log = server.log.read_text()
    assert "Traceback" not in log and "force killing" not in log
