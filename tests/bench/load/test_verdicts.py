"""The load command against a stand-in server: one bad reply among hundreds must fail it."""

import asyncio
import re

import pytest

from tests.bench.load.tone_server import ToneServer, write_templates
from vllm_voxtalker.bench.load import run as load_run
from vllm_voxtalker.entrypoints.cli.main import main

POOL = 12
BEFORE_LOAD = 3 + POOL  # the clips to clone from, then each request alone
SMALL = ("--fraction", "0.05", "--gap-scales", "0", "--requests", "40", "--clients", "8")


@pytest.fixture
def run(tmp_path, capsys):
    templates = tmp_path / "tones.npz"
    write_templates(templates)

    def run(*options, **faults):
        async def against_server():
            async with ToneServer(templates, **faults).running() as url:
                argv = ["load", url, "--templates", str(templates), "--pool", str(POOL), *options]
                return await asyncio.to_thread(main, argv)

        return asyncio.run(against_server()), capsys.readouterr().out

    return run


def test_a_sound_server_passes_every_scenario_at_its_full_count(run):
    status, report = run("--gap-scales", "0.001", "--requests", "200")
    counts = re.findall(r"ok +(.+?)(?:, gaps x0.001)?: (\d+) requests, 0 failed", report)
    assert {name: int(count) for name, count in counts} == {
        "alone": POOL,
        "staggered": 60,
        **{f"Poisson {number}": 80 for number in (1, 2, 3, 4)},
        "4 short and 4 long": 160,
        "cloning": 30,
        "soak, 128 clients": 200,
    }
    assert 1 <= int(re.search(r"(\d+) hung up", report)[1]) <= 20
    assert (status, report.splitlines()[-1]) == (0, "PASSED.")


@pytest.mark.parametrize(
    ("fault", "shown"),
    [
        ("swap", " says '"),
        ("cut", " samples, not "),
        ("other voice", " is in the voices "),
        ("refusal", "HTTP 503: full"),
        ("drop", "ClientPayloadError"),
    ],
)
def test_one_bad_reply_fails_its_scenario_and_no_other(run, fault, shown):
    status, report = run(*SMALL, fault=fault, victim=BEFORE_LOAD + 2)
    assert (status, report.splitlines()[-1]) == (1, "FAILED: staggered, gaps x0.")
    assert shown in report
    assert "ok   soak" in report


def test_a_server_that_is_always_wrong_is_not_excused_by_its_baseline(run):
    status, report = run(*SMALL, fault="cut", victim="all")
    assert (status, report.splitlines()[-1]) == (1, "FAILED: alone.")


def test_a_timeout_still_reports_what_had_ended(run):
    options = ("--gap-scales", "--requests", "9", "--clients", "2", "--timeout", "4")
    status, report = run(*options, fault="stall", victim=BEFORE_LOAD + 2)
    assert "soak, 2 clients: 8 requests" in report
    assert (status, report.splitlines()[-1]) == (1, "FAILED: whole run.")


def test_no_preemption_and_a_leaked_request_are_both_reported(run, monkeypatch):
    monkeypatch.setattr(load_run, "DRAIN_SECONDS", 0)
    status, report = run(*SMALL, "--require-preemptions", fault="leak")
    assert status == 1
    assert report.splitlines()[-1] == "FAILED: preemptions in the soak; idle afterwards."
