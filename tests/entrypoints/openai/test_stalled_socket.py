import time

import psutil
import pytest
from websockets.exceptions import ConnectionClosedError

from tests.entrypoints.api import wait_for
from tests.support.metrics import scrape

pytestmark = pytest.mark.slow

PIECE, PIECE_PATCHES = "red " * 8, 58  # from a model that never stops
PIECES_HELD = 4  # pieces_ahead, and the one being sent
STALL_SECONDS = 3
# With its queue full, the client's own thread stops reading too.
DEAF = {"max_queue": 0, "compression": None}


def test_a_socket_that_stops_reading_holds_little_and_is_dropped(strict):
    server = psutil.Process(strict.server.process.pid)
    patches, memory = strict.patches_made(), server.memory_info().rss
    retakes = scrape(strict.server)["retakes_total"]

    def is_dropped():
        made = strict.metric("generation_tokens_total") - patches
        discarded = scrape(strict.server)["retakes_total"] - retakes
        assert made <= (PIECES_HELD + discarded) * PIECE_PATCHES
        assert server.memory_info().rss - memory < 32 * 2**20  # the whole text makes 890 MB
        return strict.load() == 0

    with (
        strict.narrow_connection() as connection,
        strict.socket({"stream_audio": True}, sock=connection, **DEAF) as session,
    ):
        began = time.monotonic()
        session.send("input.text", text=PIECE * 1000)
        session.send("input.done")
        wait_for(lambda: strict.metric("generation_tokens_total") > patches)
        wait_for(is_dropped)
        assert time.monotonic() - began >= STALL_SECONDS

        when_dropped = strict.metric("generation_tokens_total")
        assert strict.patches_made() - when_dropped < 10
        with pytest.raises(ConnectionClosedError):
            session.until("session.done")
