import asyncio
from unittest import mock

from vllm_voxtalker.workers.encoders.process import EncoderProcess
from vllm_voxtalker.workers.wire import Type


def test_no_empty_buffer_is_written_as_it_would_spin_the_loop_of_python_3_12():
    async def written():
        process, transport = EncoderProcess(), mock.Mock(is_closing=lambda: False)
        process.connection_made(transport)
        process.send(Type.DROP, 1)
        return transport.writelines.call_args.args[0]

    assert [bool(buffer) for buffer in asyncio.run(written())] == [True]
