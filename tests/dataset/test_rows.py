"""Inputs as people save them, and the request that each row becomes."""

import csv
import json
import random
from pathlib import Path

import pandas as pd
import pytest

from vllm_voxtalker.client.outcome import CommandError
from vllm_voxtalker.dataset.fields import as_text, read_fields, request_of
from vllm_voxtalker.dataset.rows import read_rows
from vllm_voxtalker.errors import InvalidRequestError

TEXTS = ['"Well," she said; café.', "Two\nlines, 第二。"]
FRAME = pd.DataFrame({"ID": ["007", "1e3"], "Text": TEXTS, "Seed": [5, None], "speed": [1.5, None]})
SAVED = {
    "a.csv": lambda path: FRAME.to_csv(path),
    "excel.csv": lambda path: FRAME.to_csv(path, encoding="utf-8-sig", lineterminator="\r\n"),
    "german.CSV": lambda path: (
        FRAME.set_index("ID").astype(object).replace(1.5, "1,5").to_csv(path, sep=";")
    ),
    "r.csv": lambda path: FRAME.to_csv(path, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "typed.csv": lambda path: FRAME.to_csv(path, na_rep="n/a"),
    "titled.csv": lambda path: path.write_text(f"sep=,\nOur rows,,\n\n{FRAME.to_csv()},,,,\n"),
    "a.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False),
    "unicode.txt": lambda path: FRAME.to_csv(path, sep="\t", encoding="utf-16"),
    "a.jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "nan.jsonl": lambda path: path.write_text(
        "\n\n".join(map(json.dumps, FRAME.to_dict("records")))
    ),
    "a.parquet": lambda path: FRAME.set_index("ID").to_parquet(path),
}


def requests_in(file, encoding=None):
    rows = [(as_text(row.columns.get("id")), row.columns) for row in read_rows(file, encoding)]
    return {id_: request_of(id_, columns, {}, file.parent) for id_, columns in rows}


def table(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    return list(read_rows(tmp_path / name))


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_requests(name, tmp_path):
    SAVED[name](tmp_path / name)
    assert requests_in(tmp_path / name) == {
        "007": {"input": TEXTS[0], "response_format": "wav", "seed": 5, "speed": 1.5},
        "1e3": {
            "input": TEXTS[1],
            "response_format": "wav",
            "seed": request_of("1e3", {"text": "A"}, {}, Path())["seed"],
        },
    }


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_any_cells_survive_a_table(delimiter, tmp_path):
    draw = random.Random(delimiter)
    cells = [["x" + "".join(draw.choices('a,;|"\n é', k=8)) for _ in range(3)] for _ in range(300)]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "text", "note"], *cells])
    assert [list(row.columns.values()) for row in read_rows(tmp_path / "a.csv")] == cells


def test_numbers_become_ids_as_they_were_typed(tmp_path):
    pd.DataFrame({"id": [1, None, 30], "text": "A"}).to_parquet(tmp_path / "a.parquet")
    assert list(requests_in(tmp_path / "a.parquet")) == ["1", "", "30"]
    pd.DataFrame({"text": ["A", "B"]}, pd.RangeIndex(5, 7, name="id")).to_parquet(
        tmp_path / "b.parquet"
    )
    assert list(requests_in(tmp_path / "b.parquet")) == ["5", "6"]


def test_quotes_and_commas_that_nothing_escaped_are_text(tmp_path):
    texts = ['"Well," she said.', '"It begins', 'and it ends."']
    for some in (texts, texts[1:]):
        rows = table(tmp_path, "a.tsv", "id\ttext\n" + "".join(f"1\t{text}\n" for text in some))
        assert [row.columns["text"] for row in rows] == some
    rows = table(tmp_path, "a.csv", 'text\nOne, two; three.\n"Four, five."\ntext\n')
    assert [row.columns["text"] for row in rows] == ["One, two; three.", "Four, five.", "text"]


def test_a_bad_row_is_named_and_the_next_is_read(tmp_path):
    rows = table(tmp_path, "a.csv", 'id,text\n1,One, two.\n2,"Two" three\nid,text\n3,Fine.\n')
    assert [(row.line, (row.error or "")[:19]) for row in rows] == [
        (2, "The row has 3 cells"),
        (3, "A cell has a stray "),
        (5, ""),
    ]
    rows = table(
        tmp_path, "a.jsonl", '[1]\n{"text": "\\ud800"}\n{"text": "A", "TEXT": "B"}\n{"text": "A"}'
    )
    assert [bool(row.error) for row in rows] == [True, True, True, False]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.csv", b'id,text\n1,"One\n2,Two\n', "line 2: A quote is not closed"),
        ("a.csv", b"id,sentence\n1,One\n", "no header with a column named text"),
        ("a.csv", b"text,Text\nOne,Two\n", "two columns named text"),
        ("a.csv", b"text\ncaf\xe9\n", "--encoding"),
        ("a.json", b'{"text": {"0": "One"}}', 'orient="records", lines=True'),
        ("a.json", b'[{"text": "One"}]', 'orient="records", lines=True'),
        ("a.json", b'[\n{"text": "One"},\n{"text": "Two"}\n]', "on each line"),
        ("a.parquet", b"text\nOne\n", "can't be read as Parquet"),
        ("a.xlsx", b"PK", "Save it as one"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(CommandError, match=cause):
        list(read_rows(tmp_path / name))


def test_a_named_encoding_is_used(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"text\ncaf\xe9\n")
    assert requests_in(tmp_path / "a.csv", "cp1252")[""]["input"] == "café"


def test_a_seed_follows_from_the_id_and_the_default_seed():
    def seed(id_, text="A", **defaults):
        return request_of(id_, {"text": text}, defaults, Path())["seed"]

    assert seed("a") == seed("a", "B") == 969124559857636  # resuming relies on this value
    assert len({seed("a"), seed("b"), seed("a", seed=1), seed("b", seed=1)}) == 4


def test_a_row_with_its_own_speaker_takes_nothing_of_the_default_one(tmp_path):
    (tmp_path / "clips").mkdir()
    for name in ("clips/own.wav", "default.wav"):
        (tmp_path / name).touch()
    given = {"ref_audio": "default.wav", "ref_text": "Hi.", "clone_mode": "both", "speed": 2}
    defaults = read_fields(given, tmp_path)
    for own, wanted in [
        ({"voice": "nova"}, {"voice": "nova"}),
        ({"ref_audio": r"clips\own.wav"}, {"ref_audio": str(tmp_path / "clips/own.wav")}),
        ({"voice": " "}, defaults),
    ]:
        request = request_of("a", {"text": "A", "seed": 1, **own}, defaults, tmp_path)
        assert request == {"input": "A", "seed": 1, "response_format": "wav", "speed": 2, **wanted}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"text": " ... "}, "text has nothing to say"),
        ({"text": "\x1b[1mA"}, "ESC"),
        ({"text": ["A"]}, "one value"),
        ({"text": "A", "seed": "1.23457E+15"}, "seed is '1.23457E"),
        ({"text": "A", "verify": "perhaps"}, "verify is 'perhaps'"),
        ({"text": "A", "lexicon": "{"}, "lexicon is"),
        ({"text": "A", "ref_audio": "."}, "There is no file"),
        ({"text": "A", "ref_audio": "a" * 5000}, "ref_audio can't be read"),
    ],
)
def test_a_bad_cell_is_named(columns, cause, tmp_path):
    with pytest.raises(InvalidRequestError, match=cause):
        request_of("a", columns, {}, tmp_path)
