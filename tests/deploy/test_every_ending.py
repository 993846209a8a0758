"""Each ending with one API worker and with two. Each takes a server, so they run on request."""

import os
from functools import partial

import pytest

from tests.entrypoints.api import FLAGS, settings_flag
from tests.support import endings
from tests.support.server import serve

pytestmark = pytest.mark.skipif(not os.environ.get("EVERY_ENDING"), reason="set EVERY_ENDING=1")


def press_ctrl_c_twice(server):
    endings.press_ctrl_c(server)
    endings.wait_until_stopping(server)
    endings.press_ctrl_c(server)


def drains(stop):
    return partial(endings.assert_drains, stop=stop)


def cuts_off(stop):
    return partial(endings.assert_cuts_off, stop=stop)


ENDINGS = {
    "no-flags": (None, drains(endings.terminate)),
    "ctrl-c": (300, drains(endings.press_ctrl_c)),
    "systemd": (300, drains(endings.terminate_every_process)),
    "timeout": (2, cuts_off(endings.terminate)),
    "no-wait": (0, cuts_off(endings.terminate)),
    "twice": (300, cuts_off(press_ctrl_c_twice)),
    "engine-dies": (300, endings.assert_dies_with_its_engine),
    "killed": (300, endings.assert_leaves_nothing_when_killed),
}


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", ENDINGS)
def test_a_server_ends_well(name, workers):
    seconds, check = ENDINGS[name]
    flags = [*FLAGS, *settings_flag(piece_words=8), "--api-server-count", str(workers)]
    if seconds is not None:
        flags += ["--shutdown-timeout", str(seconds)]
    with serve(*flags) as server:
        endings.wait_for_lines(server, "Application startup complete", workers)
        check(server)
