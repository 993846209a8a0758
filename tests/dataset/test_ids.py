"""The ids of rows that have none, which resuming goes by."""

from argparse import Namespace

import pytest

from tests.dataset.outputs import write_rows
from vllm_voxtalker.dataset import command
from vllm_voxtalker.dataset.folder import open_folder


@pytest.fixture
def ids_of(tmp_path):
    def ids_of(rows):
        file, ids = write_rows(tmp_path / "rows.jsonl", rows), []
        unset = dict.fromkeys(("sample_rate", "ref_audio", "lexicon", "encoding"))
        with open_folder(tmp_path / "out", "") as folder:
            folder.add = lambda line, id_, *_: ids.append(id_)
            command._plan(Namespace(file=file, format="wav", **unset), folder, {})
        return ids

    return ids_of


def test_one_text_in_several_manners_keeps_its_ids_in_any_order(ids_of):
    rows = [{"text": "red", **own} for own in ({}, {"voice": "a"}, {"voice": "b"}, {"speed": 2})]
    assert ids_of(rows[:0:-1]) == ids_of(rows)[:0:-1]
    assert ids_of([{"text": "red", "speed": 2.0, "voice": "NA", "note": 1}]) == ids_of(rows)[-1:]


def test_a_new_row_never_gets_an_id_of_an_earlier_manifest(ids_of):
    row = {"text": "red"}
    listed = [row | {"id": id_} for id_ in ids_of([row] * 2)]
    assert ids_of([*listed, row, row]) == ids_of([row] * 4)
