"""The command with the shared server's engine, and with its batches run here instead of on Ray."""

import json
import shutil
from pathlib import Path

import httpx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from filelock import FileLock

from tests.client.running import hear_file, no_file_over, voxtalker
from tests.dataset.outputs import (
    assert_each_said_once,
    audio_files,
    distinct_rows,
    heard_in,
    lines_of,
    write_rows,
)
from tests.support.tiny import RATE, TINY
from vllm_voxtalker.dataset import command, folder
from vllm_voxtalker.dataset.engine import RowEngine

__all__ = ["voxtalker"]

OUT = Path("out")


@pytest.fixture
def asked(api, monkeypatch):
    """The items that the engine was sent."""
    items, url = [], httpx.URL(api.server.url)

    class ToServer(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            items.extend(json.loads(request.content)["items"] if request.content else ())
            if b"crash" in request.content:
                raise KeyError("a bug")
            request.url = request.url.copy_with(host=url.host, port=url.port)
            request.headers.update(api.auth_header)
            return await super().handle_async_request(request)

    class SharedEngine(RowEngine):
        async def _connect(self, args):
            return await self._stack.enter_async_context(ToServer())

    def in_batches(args, work, count, arguments):
        step = folder.WritingStep(*arguments)
        for batch in pq.read_table(work).to_batches(2):
            yield step(pa.table(batch))

    monkeypatch.setattr(folder.WritingStep, "engine_class", SharedEngine)
    monkeypatch.setattr(command, "_on_ray", in_batches)
    return items


@pytest.fixture
def make(voxtalker, asked, voices_folder):
    """Gives the result, and the texts that were said."""

    def run(rows, *flags):
        asked.clear()
        file = write_rows(Path("rows.jsonl"), rows)
        where = "--model", TINY, "--voices-folder", voices_folder
        result = voxtalker("dataset", file, "-o", OUT, *where, *flags)
        return result, sorted(item["input"] for item in asked)

    return run


def test_only_rows_that_are_missing_failed_or_changed_are_said_again(make):
    rows = [{"id": word, "text": word} for word in ("red", "blue", "tiger", "lemon")]
    rows[3]["voice"] = "nobody"
    assert make(rows)[0].status == 1
    before = audio_files(OUT)
    assert make(rows)[1] == ["lemon"]

    kept, deleted, _ = sorted(before)
    (OUT / deleted).unlink()
    rows[0]["note"], rows[2]["text"], rows[3]["voice"] = "new", "apple", None
    rows.insert(0, {"id": "first", "text": "ocean"})
    result, said = make(rows)
    assert (result.status, said) == (0, ["apple", "blue", "lemon", "ocean"])
    assert_each_said_once(OUT, rows)
    assert audio_files(OUT)[kept] == before[kept]
    assert lines_of(OUT / "metadata.jsonl")[1]["note"] == "new"
    assert make(rows)[1] == []


def test_a_crash_fails_one_row_and_a_terminal_sees_the_progress(make, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    result, _ = make([{"id": "a", "text": "crash"}, {"id": "b", "text": "red"}])
    assert heard_in(OUT) == [("b", "red")] and "KeyError('a bug')" in result.err
    assert "2/2 rows, 0.00 hours of audio, 00:00 left" in result.err


def test_a_column_that_is_renamed_takes_no_others_name(make):
    make([{"id": "a", "text": "red", "duration": "first", "duration_input": "second"}])
    (row,) = lines_of(OUT / "metadata.jsonl")
    assert (row["duration_input_input"], row["duration_input"]) == ("first", "second")


def test_a_wrong_input_file_loses_no_speech(make):
    rows = distinct_rows(2)
    make(rows)
    result, _ = make([{"id": "other", "text": "red"}])
    assert "kept, but not listed: 2" in result.err and heard_in(OUT) == [("other", "red")]
    assert make(rows)[1] == []
    assert heard_in(OUT) == [(row["id"], row["text"]) for row in rows]


def test_ids_come_from_the_text_and_may_not_repeat(make):
    rows = [
        {"text": "red"},
        {"text": "red"},
        {"id": "a", "text": "blue"},
        {"id": "a", "text": "lion"},
    ]
    assert make(rows)[0].status == 1
    first, second, _ = lines_of(OUT / "metadata.jsonl")
    assert second["id"] == f"{first['id']}-2" and second["seed"] != first["seed"]
    error = "Line 3 has this id already. Ids may not repeat."
    assert lines_of(OUT / "failed.jsonl") == [{"id": "a", "error": error, "line": 4}]
    assert make([{"text": "tiger"}, *rows])[1] == ["tiger"]


def test_a_full_disk_stops_the_run_and_the_next_finishes_it(make):
    rows = [
        {"id": f"r{n}", "text": text} for n, text in enumerate(["red", "blue", "red tiger lemon"])
    ]
    with no_file_over(100_000):
        result, _ = make(rows)
    assert result.status == 1 and "000000002.wav: File too large" in result.err
    assert heard_in(OUT) == [("r0", "red"), ("r1", "blue")]
    with next(OUT.glob(".voxtalker/0*0.jsonl")).open("a") as journal:
        journal.write('\n{"duration": 1.')
    assert make(rows)[1] == ["red tiger lemon"]
    assert_each_said_once(OUT, rows)


@pytest.mark.parametrize("is_changed", [True, False])
def test_ctrl_c_lists_earlier_speech_only_if_its_weights_are_the_same(
    make, monkeypatch, is_changed
):
    def one_batch(*given):
        yield next(on_ray(*given))
        raise KeyboardInterrupt

    rows, on_ray = distinct_rows(3), command._on_ray
    make(rows, "--model", "not-downloaded/first")
    old = audio_files(OUT)
    if is_changed:
        takes = OUT / ".voxtalker/takes.jsonl"
        takes.write_text(takes.read_text().replace('"fingerprint":"', '"fingerprint":"old'))
    with monkeypatch.context() as patch:
        patch.setattr(command, "_on_ray", one_batch)
        assert make(rows, "--model", "not-downloaded/second")[0].status == 130
    listed = [row["file_name"] for row in lines_of(OUT / "metadata.jsonl")]
    assert (len(listed), len(old.keys() & listed)) == ((2, 0) if is_changed else (3, 3))
    assert make(rows, "--model", "not-downloaded/second")[1] == [rows[2]["text"]] * is_changed
    assert_each_said_once(OUT, rows)


def test_rows_that_the_driver_does_not_see_yet_are_an_error_and_are_kept(make, monkeypatch):
    rows = distinct_rows(2)
    with monkeypatch.context() as patch:
        patch.setattr(folder.DatasetFolder, "collect", lambda _: 0)
        result, _ = make(rows)
    assert result.status == 1 and "Rows that are missing" in result.err
    assert make(rows)[1] == []
    assert_each_said_once(OUT, rows)


def test_a_batch_that_ray_runs_again_skips_what_it_had_finished(make, monkeypatch):
    call = folder.WritingStep.__call__
    monkeypatch.setattr(
        folder.WritingStep, "__call__", lambda *given: call(*given) and call(*given)
    )
    monkeypatch.setattr(folder, "FOLDER_FILES", 2)
    rows = distinct_rows(3)
    assert make(rows)[1] == sorted(row["text"] for row in rows)
    assert_each_said_once(OUT, rows)
    assert sorted(len(list(each.iterdir())) for each in OUT.glob("audio/*/*")) == [1, 2]


def test_a_new_clip_voice_or_spelling_says_only_its_rows_again(make, api, media_folder, low, high):
    def store(samples):
        soundfile.write(clip, samples, RATE)
        fields = {"name": "dataset", "consent": "given", "prepare": "false"}
        files = {"audio_sample": clip.read_bytes()}
        api.post("/v1/audio/voices", data=fields, files=files).raise_for_status()

    def voices():
        listed = lines_of(OUT / "metadata.jsonl")
        return [hear_file(OUT / row["file_name"])[1][-1] for row in listed]

    clip = media_folder / "dataset #1 50%.wav"
    rows = [
        {"id": "clip", "text": "tiger", "ref_audio": str(clip)},
        {"id": "voice", "text": "lemon", "voice": "dataset"},
        {"id": "tag", "text": '<voice name="Dataset">apple</voice>'},
        {"id": "plain", "text": "**river**"},
    ]
    try:
        store(low)
        assert make(rows)[0].status == 0
        assert voices() == ["low", "low", "low", "medium"]
        store(high)
        assert make(rows)[1] == [rows[2]["text"], "lemon", "tiger"]
        assert voices() == ["high", "high", "high", "medium"]
        assert make(rows, "--vllm-flags=--max-num-seqs=9")[1] == []
        Path("words.txt").write_text("river = ocean\nlion = red\n")
        assert make(rows, "--lexicon", "words.txt")[1] == ["**river**"]
        assert heard_in(OUT)[3] == ("plain", "ocean")
    finally:
        api.delete("/v1/audio/voices/dataset")


@pytest.mark.parametrize("format", ["flac", "mp3", "opus"])
def test_other_formats_have_their_length_and_word_times(make, format):
    rows = [{"text": "red blue"}, {"text": "tiger lemon", "max_new_tokens": 4}]
    result, _ = make(rows, "--format", format, "--sample-rate", 16000, "--word-timestamps")
    whole, cut = lines_of(OUT / "metadata.jsonl")
    assert whole["file_name"].endswith(format) and whole["duration"] == pytest.approx(
        1.12, abs=0.15
    )
    assert [word["word"] for word in whole["words"]] == ["red", "blue"]
    assert cut["finish_reason"] == "length" and "cut short" in result.err


def test_what_is_not_ours_is_not_overwritten(make, voxtalker):
    make([{"text": "red"}])
    listed = (OUT / "metadata.jsonl").read_text()
    assert "is read" in voxtalker("dataset", OUT / "metadata.jsonl", "-o", OUT).complaint()
    with FileLock(OUT / ".voxtalker/lock"):
        assert "Another run" in make([{"text": "blue"}])[0].complaint()
    shutil.rmtree(OUT / ".voxtalker")
    assert "would be overwritten" in make([{"text": "blue"}])[0].complaint()
    assert (OUT / "metadata.jsonl").read_text() == listed
