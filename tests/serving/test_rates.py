"""A tenant's allowance, as two API workers share it, on a clock that the test moves."""

import random
from contextlib import nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.serving.requests import request_for
from vllm_voxtalker.errors import RateError
from vllm_voxtalker.serving import accounts
from vllm_voxtalker.serving.accounts import Accounts
from vllm_voxtalker.serving.counters import SharedNumbers
from vllm_voxtalker.serving.request import Caller, Sending, Usage
from vllm_voxtalker.settings import Settings
from vllm_voxtalker.tenants.tenant import Tenant


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e6, monotonic=lambda: clock.now)
    monkeypatch.setattr(accounts, "time", clock)
    return clock


@pytest.fixture
def text(tmp_path):
    workers = [SharedNumbers(worker, 2, tmp_path) for worker in range(2)]

    def text(name="acme", limit=600):
        workers.reverse()
        caller = Caller(tenant=Tenant(name, max_characters_per_minute=limit))
        return accounts.Allowance(workers[0], caller, 5000)

    return text


def test_retry_after_is_the_first_whole_second_that_works(clock, text):
    rng = random.Random(0)
    for _ in range(200):
        clock.now += rng.choice([0, 0.3, 7.1, 500])
        with pytest.raises(RateError) as refused:
            while True:
                text().take(rng.choice([3, 250, 4000]))
        clock.now += refused.value.retry_after - 1.001
        with pytest.raises(RateError):
            text().take(1)
        clock.now += 1.001
        text().take(1)


def test_a_client_that_never_stops_gets_the_rate_and_no_more_for_having_rested(clock, text):
    text().take(1)
    clock.now += 86_400
    said = 0
    for _ in range(6000):
        clock.now += 0.1
        with suppress(RateError):
            text().take(50)
            said += 50
    assert said == pytest.approx(600 * 11, abs=50)


def test_a_debt_is_one_tenants_under_one_limit_and_unsaid_text_is_given_back(clock, text):
    (unsaid := text()).take(5000)
    text("other").take(1)
    text(limit=601).take(1)
    with pytest.raises(RateError):
        text().take(1)
    unsaid.settle(0)
    text().take(1)


def test_a_text_grows_unchecked_up_to_the_longest(clock, text):
    growing = text()
    for characters in range(500, 5001, 500):
        growing.take(characters)
    with pytest.raises(RateError):
        growing.take(5001)


def test_no_limit_shares_nothing(text, tmp_path):
    text(limit=None).take(10**6)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("sending", [Sending.STREAM, Sending.BATCH])
@pytest.mark.parametrize(
    ("lexicon", "seconds", "taken"), [(None, 0, 0), (None, 1, 100), ({"a": "a b c"}, 1, 500)]
)
def test_a_text_takes_what_got_speech_with_what_its_lexicon_added(
    clock, sending, lexicon, seconds, taken
):
    accounts, request = Accounts(Settings(), SharedNumbers(), "base"), request_for(sending=sending)
    caller, request.options = request.caller, replace(request.options, lexicon=lexicon)
    caller.tenant = Tenant("acme", max_characters_per_minute=600)
    batch = accounts.open_batch(caller, 100) if sending is Sending.BATCH else nullcontext()
    with batch, accounts.open(request, 100):
        request.usage = Usage(characters=100, spoken_characters=500, made_seconds=seconds)
    accounts.allowance(caller).take(599 - taken)
    accounts.allowance(caller).take(1)
    with pytest.raises(RateError):
        accounts.allowance(caller).take(1)
