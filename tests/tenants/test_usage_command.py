import json

import pytest

from vllm_voxtalker.entrypoints.cli.main import main

HEADER = "tenant,requests,failed,characters,made_seconds,delivered_seconds"


def line(tenant="acme", time="2027-01-31T23:59:59.999Z", **fields):
    usage = {"characters": 10, "made_seconds": 0.2, "delivered_seconds": 0.1, "outcome": "ok"}
    return json.dumps({"time": time, "tenant": tenant, **usage, **fields}) + "\n"


@pytest.fixture
def usage(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def usage(text, *flags, month="2027-01"):
        if text is not None:
            (tmp_path / "a.jsonl").write_bytes(text.encode())
        status, printed = main(["usage", "--month", month, *flags]), capsys.readouterr()
        return status, printed.out.splitlines(), printed.err

    return usage


def test_a_month_is_summed_for_each_customer(usage, tmp_path):
    (tmp_path / "2027-01-31-0123456789abcdef.jsonl").write_text(line(outcome="error") * 2)
    text = line() + line(time="2027-02-01T00:00:00Z") + line(tenant_folder="acme@2") + line(None)
    assert usage(text)[:2] == (
        0,
        [
            "TENANT  REQUESTS  FAILED  CHARACTERS  MADE_SECONDS  DELIVERED_SECONDS",
            "(none)  1         0       10          0.200         0.100",
            "acme    3         2       30          0.600         0.300",
            "acme@2  1         0       10          0.200         0.100",
        ],
    )


@pytest.mark.parametrize("name", ["007", "1e3", "2027-01", "=1+1", "@a", "TRUE", "Mar-1"])
def test_a_name_stays_text_in_a_spreadsheet(usage, name):
    rows = usage(line(name) + line("marketing"), "--csv")[1]
    assert rows == [HEADER, f"'{name},1,0,10,0.200,0.100", "marketing,1,0,10,0.200,0.100"]


def test_a_file_that_an_editor_saved_gives_the_same_sums(usage):
    saved = "\ufeff" + (line() + "\n" + line()).replace("\n", "\r\n").rstrip()
    assert usage(saved) == usage(line() * 2)


def test_an_unfinished_line_is_left_out_and_a_damaged_one_fails_the_command(usage):
    _, whole, _ = usage(line())
    status, rows, said = usage(line() + line()[:30])
    assert (status, rows) == (0, whole) and "unfinished" in said
    status, rows, said = usage(line(characters=None) + line())
    assert (status, rows) == (1, whole) and "line 1 of a.jsonl" in said


def test_a_wrong_folder_or_month_is_no_empty_bill(usage):
    assert "give the usage_folder" in usage(None)[2]
    assert "such as 2027-01" in usage(line(), month="2027-1")[2]


@pytest.mark.parametrize("form", ["{}.jsonl.gz", "{} (1).jsonl", "Copy of {}.jsonl"])
def test_a_compressed_or_copied_day_is_neither_missed_nor_doubled(usage, tmp_path, form):
    (tmp_path / (name := form.format("2027-01-31-0123456789abcdef"))).write_text(line())
    status, rows, said = usage(line())
    assert (status, rows) == (1, []) and name in said
    assert usage(line(), month="2027-02")[0] == 0


def test_a_hidden_file_such_as_macos_leaves_is_not_usage(usage, tmp_path):
    (tmp_path / "._2027-01-31-0123456789abcdef.jsonl").write_bytes(b"\0\5\x16\7")
    assert usage(line())[0] == 0
