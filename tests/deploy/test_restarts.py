"""Two replicas behind nginx are restarted in turn. Their successors then meet worse ends."""

import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Event

import pytest

from tests.deploy.nginx import find_nginx, nginx
from tests.entrypoints.api import FLAGS, SPEECH, Api, frames_of, from_pcm, settings_flag, wait_for
from tests.support import endings
from tests.support.endings import words_in
from tests.support.tiny import TINY, hear
from vllm_voxtalker.bench.local_server import free_port, launch

pytestmark = pytest.mark.slow

LONG, SHORT = 300, 1  # seconds of --shutdown-timeout


class Replicas(ExitStack):
    def __init__(self, voices):
        super().__init__()
        self._flags = [*FLAGS, *settings_flag(voices_folder=voices, piece_words=8)]
        self.ports = [free_port(), free_port()]
        self.servers = {}

    def start(self, index, seconds):
        flags = [*self._flags, "--shutdown-timeout", str(seconds)]
        self.servers[index] = self.enter_context(launch(TINY, flags, port=self.ports[index]))

    def ready(self, index):
        if index not in self.servers:
            self.start(index, SHORT)
        self.servers[index].wait_until_healthy()
        return self.servers[index]


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    with Replicas(tmp_path_factory.mktemp("voices")) as replicas:
        yield replicas


def say_whole(api):
    reply = api.speech("Red blue.", response_format="wav").raise_for_status()
    assert words_in(reply.content, "wav") == ["red", "blue"]


def say_streamed(api):
    assert words_in(api.speech("Red blue.").raise_for_status().content, "mp3") == ["red", "blue"]


def say_batch(api):
    body = {"items": [{"input": "Red blue."}], "response_format": "wav", "seed": 0}
    (item,) = api.post(f"{SPEECH}/batch", json=body).raise_for_status().json()["results"]
    assert words_in(base64.b64decode(item["audio_data"]), "wav") == ["red", "blue"]


def say_on_a_socket(api):
    with api.socket({"stream_audio": True}) as session:
        assert hear(from_pcm(b"".join(frames_of(session.say("Red blue.")))))[0] == ["red", "blue"]


KINDS = (say_whole, say_streamed, say_batch, say_on_a_socket)


class Load:
    """Clients that check every word, and never try again."""

    def __init__(self):
        self.is_over = Event()
        self.clients = []
        self.heard = []
        self.is_busy = Event()
        self.is_busy.set()

    def run(self, proxy, say):
        with Api(proxy) as api:
            while not self.is_over.is_set():
                say(api)
                self.heard.append(say)
                self.is_busy.wait(10)

    def wait_for(self, condition):
        wait_for(lambda: condition() or any(client.done() for client in self.clients))
        for client in self.clients:
            if client.done():
                client.result()

    def go_round(self):
        before = len(self.heard)
        self.wait_for(lambda: set(self.heard[before:]) == set(KINDS))


@contextmanager
def judged_load(proxy):
    load = Load()
    with ThreadPoolExecutor(len(KINDS)) as pool:
        load.clients = [pool.submit(load.run, proxy, say) for say in KINDS]
        try:
            yield load
        finally:
            load.is_over.set()
    for client in load.clients:
        client.result()


def speak_past(proxy, stopping, other):
    """Idle sockets make the other replica the busier, so that nginx tries the stopping one."""
    with Api(proxy) as api, ExitStack() as sockets:
        for _ in range(len(KINDS) + 1):
            sockets.enter_context(api.socket())
        say_whole(api)
    wait_for(lambda: [(stopping, 503), (other, 200)] in proxy.tries())


def restart(replicas, index, stop, proxy, load):
    port, other = replicas.ports[index], replicas.ports[1 - index]
    load.go_round()
    endings.assert_drains(replicas.ready(index), stop, lambda: speak_past(proxy, port, other))
    replicas.start(index, SHORT)
    load.go_round()
    load.is_busy.clear()  # the start needs the cores
    replicas.ready(index)
    load.is_busy.set()
    before = len(proxy.tries())
    load.wait_for(lambda: [(port, 200)] in proxy.tries()[before:])


def test_no_request_is_lost_when_replicas_restart_in_turn(replicas, tmp_path):
    with nginx(find_nginx(), tmp_path, replicas.ports) as proxy:
        for index in (0, 1):
            replicas.start(index, LONG)
        for index in (0, 1):
            replicas.ready(index)
        with judged_load(proxy) as load:
            restart(replicas, 0, endings.terminate, proxy, load)
            restart(replicas, 1, endings.terminate_every_process, proxy, load)
        assert {tries[-1][1] for tries in proxy.tries()} == {101, 200}


def test_past_the_timeout_requests_end_in_an_error(replicas):
    endings.assert_cuts_off(replicas.ready(0), endings.terminate)


def test_no_client_keeps_a_server_whose_engine_has_died(replicas):
    endings.assert_dies_with_its_engine(replicas.ready(1))
