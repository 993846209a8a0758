import socket
from contextlib import suppress

from tests.entrypoints.api import wait_for
from vllm_voxtalker.engine.front.process import has_unsent_bytes


def test_bytes_that_a_closed_connection_still_holds_count_as_unsent():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)) as client:
            with listener.accept()[0] as server, suppress(BlockingIOError):
                assert not has_unsent_bytes(port)
                server.setblocking(False)
                while True:
                    server.send(bytes(1 << 16))
            assert has_unsent_bytes(port)
            while client.recv(1 << 20):
                pass
            wait_for(lambda: not has_unsent_bytes(port))
