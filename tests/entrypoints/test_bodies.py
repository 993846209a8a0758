import asyncio
import codecs
import json
import random

import orjson
import pytest

from vllm_voxtalker.entrypoints.server import bodies
from vllm_voxtalker.entrypoints.server.bodies import check_json_size, parse_json
from vllm_voxtalker.errors import InvalidRequestError


def any_value(rng, depth=0):
    def text():
        return "".join(rng.choices('ab/"\\\n,[{é好😀u', k=rng.choice([0, 3, 20, 90])))

    members = range(rng.randrange(4) if depth < 3 else 0)
    return rng.choice(
        [
            text,
            lambda: rng.choice([None, True, 12345.5]),
            lambda: [any_value(rng, depth + 1) for _ in members],
            lambda: {f"{index}{text()}": any_value(rng, depth + 1) for index in members},
        ]
    )()


async def outcome(parsing):
    try:
        return await parsing
    except orjson.JSONDecodeError:
        return "not JSON"


def test_it_agrees_with_orjson_on_whole_and_damaged_bodies(monkeypatch):
    async def whole(body):
        return orjson.loads(body)

    async def run():
        rng = random.Random(0)
        for _ in range(1500):
            monkeypatch.setattr(bodies, "SLICE_BYTES", rng.randrange(13, 60))
            body = json.dumps(any_value(rng), ensure_ascii=rng.random() < 0.5).encode()
            if rng.random() < 0.5:
                at = rng.randrange(len(body))
                body = body[:at] + rng.choice([b"", b'"', b"\\", b"\n", b"\xff"]) + body[at + 1 :]
            sent = rng.choice([b"", codecs.BOM_UTF8]) + body
            assert await outcome(parse_json(sent)) == await outcome(whole(body)), body

    monkeypatch.setattr(bodies, "WHOLE_BYTES", 0)
    asyncio.run(run())


@pytest.mark.parametrize("unit", ["AAAA", "A/\n好"])
def test_others_run_while_a_large_body_is_parsed(unit):
    value = {"items": [{"ref_audio": unit * 1_000_000}]}

    async def run():
        parsing, passes = asyncio.create_task(parse_json(json.dumps(value).encode())), 0
        while not parsing.done():
            passes += 1
            await asyncio.sleep(0)
        return parsing.result() == value, passes > 20

    assert asyncio.run(run()) == (True, True)


@pytest.mark.parametrize("value", ["[[[[[]]]]]", '{"":{"":{}}}', r'"\\",[]', r'"\"",[]'])
def test_many_small_values_are_refused_well_below_a_megabyte(value):
    with pytest.raises(InvalidRequestError, match="too many values"):
        check_json_size(f"[{','.join([value] * 60_000)}]")


def test_marks_in_text_are_not_values():
    check_json_size(json.dumps({"input": '"[{,\\' * 100_000}))
    check_json_size(json.dumps({"items": [dict.fromkeys(map(str, range(35)))] * 4096}))
