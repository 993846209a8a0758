import random

import pytest

from vllm_voxtalker.workers.wire import Message, MessageReader, Type, header


@pytest.mark.parametrize("seed", range(50))
def test_each_message_comes_out_with_its_last_byte_however_they_are_cut(seed):
    rng = random.Random(seed)
    sent, ends, data = [], [], b""
    for _ in range(rng.randrange(1, 20)):
        fields = rng.choice(list(Type)), rng.getrandbits(64), rng.uniform(-1e9, 1e9)
        payload = rng.randbytes(rng.choice([0, 1, rng.randrange(3000)]))
        data += header(*fields, len(payload)) + payload
        sent.append(Message(*fields, payload))
        ends.append(len(data))

    reader, received, fed = MessageReader(), [], 0
    while fed < len(data):
        buffer = bytearray(data[fed : fed + rng.choice([0, 1, 20, 21, 22, rng.randrange(9000)])])
        fed += len(buffer)
        received += reader.feed(memoryview(buffer))
        buffer[:] = bytes(len(buffer))  # the worker reads into the same buffer again
        assert received == sent[: sum(end <= fed for end in ends)]
