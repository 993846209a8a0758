"""The shared server cuts pieces of at most 8 words, so each sentence of `prose` is one."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from tests.entrypoints.api import assert_same, audio_in, data_url, decode, from_pcm, prose, wav_of
from tests.support.tiny import PATCH, hear, patches_of

TWO_PIECES = "Red black white six two. Six two red white black."


@pytest.mark.slow
def test_200_words_come_whole_in_order_and_in_one_voice(api):
    text, words = prose(200)
    most = 0
    with ThreadPoolExecutor(1) as pool:
        speaking = pool.submit(api.samples, f"(low voice){text}")
        while not speaking.done():
            most = max(most, api.running())
            wait([speaking], timeout=0.5)
    assert hear(speaking.result()) == (words, ["low"] * 200)
    assert len(speaking.result()) == patches_of(text) * PATCH
    assert 2 <= most <= 4, "pieces run ahead, but only so many"


def test_with_no_clip_later_pieces_clone_the_opening(api):
    events = api.events(TWO_PIECES, response_format="pcm", sample_rate=48_000, seed=4)
    samples = from_pcm(audio_in(events))
    assert events[-1]["usage"]["input_token_details"]["audio_tokens"] == 15
    assert_same(samples[: 15 * PATCH], api.samples("Red black white six two.", seed=4))
    whole = api.speech(TWO_PIECES, response_format="wav", seed=4)
    assert_same(decode(whole.content, "wav")[0], samples)


def test_every_piece_clones_the_given_clip(api, high):
    clip = {"ref_audio": data_url(wav_of(high)), "ref_text": "Red blue"}
    events = api.events(TWO_PIECES, response_format="pcm", sample_rate=48_000, **clip)
    heard = hear(from_pcm(audio_in(events)))
    assert heard == (TWO_PIECES.lower().replace(".", "").split(), ["high"] * 10)
    assert events[-1]["usage"]["input_token_details"]["audio_tokens"] == 2 * len(high) // PATCH


def test_the_description_reaches_every_piece(api, low):
    heard = api.hear(f"(high voice){TWO_PIECES}", ref_audio=data_url(wav_of(low)))
    assert heard.voices == ["high"] * 10


@pytest.mark.parametrize(("cap", "reason"), [(15, "length"), (17, "length"), (30, "stop")])
def test_the_cap_is_on_the_whole_request(api, cap, reason):
    events = api.events(TWO_PIECES, response_format="pcm", sample_rate=48_000, max_new_tokens=cap)
    assert len(from_pcm(audio_in(events))) == cap * PATCH
    assert (events[-1]["finish_reason"], events[-1]["usage"]["output_tokens"]) == (reason, cap)


def test_a_book_starts_at_once_and_ends_when_its_reader_leaves(api):
    text, _ = prose(17_000)
    assert len(text) > 100_000
    with api.held_engine() as engine:
        before = api.metric("prompt_tokens_total")
        with engine.open_stream(text) as response:
            assert engine.run_for(next, response.iter_bytes())
        engine.assert_freed()
        assert engine.patches() < 15
    assert api.metric("prompt_tokens_total") - before < 20


def test_books_leave_room_for_a_live_call(api, low):
    text, _ = prose(2_000)
    with ExitStack() as books:
        for _ in range(3):
            books.enter_context(api.open_stream(text, ref_audio=data_url(wav_of(low))))
        assert api.running() <= 6, "unchecked, three books would ask for 12 of the 8 slots"
        assert api.hear("Tiger.").words == ["tiger"]
    api.patches_made()
