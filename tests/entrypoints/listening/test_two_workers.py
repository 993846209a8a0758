"""Each API worker has a listener of its own."""

import psutil
import pytest

from tests.entrypoints.api import FLAGS, Api, settings_flag, wait_for
from tests.entrypoints.listening.test_word_times import timed
from tests.support.listening import WHISPER, assert_timed
from tests.support.server import serve


@pytest.mark.slow
def test_either_worker_times_and_checks_speech():
    with serve(*FLAGS, *settings_flag(listener=WHISPER), "--api-server-count", "2") as server:
        wait_for(lambda: server.log.read_text().count("Application startup complete") == 2)
        children = psutil.Process(server.process.pid).children()
        workers = [child for child in children if "APIServer" in child.name()]
        assert len(workers) == 2
        for resting in workers:
            resting.suspend()  # so that the other takes the connection
            try:
                with Api(server) as api:
                    words, events = timed(api, "Red monkey, yellow computer.", verify=True)
            finally:
                resting.resume()
            assert_timed(words, [(0, 3), (3, 7), (7, 11), (11, 16)])
            assert "verification" in events[-1]
        assert "Traceback" not in server.log.read_text()
