import zipfile

import pytest

from vllm_voxtalker import InvalidRequestError
from vllm_voxtalker.text.files import read_text

UNMARKED = "utf-8", "utf-16-le", "utf-16-be"


@pytest.mark.parametrize(
    "text",
    [
        *("", "a", "Red.", "Café\nnoir.\n\n“Yes” 😀", "ÀÉÎÕÜ àéîõü", "*** ###\n???"),
        *("Привет мир", "一二三四。\n五六。", "नमस्ते दुनिया", "# coding: latin-1\nCafé"),
        "A page\fand Word's optional hy\x1fphen.",
        pytest.param("A long story.\n" * 9000 + "“Fin” 😀", id="long"),
    ],
    ids=ascii,
)
@pytest.mark.parametrize("encoding", UNMARKED)
def test_marks_and_line_ends_make_no_difference(tmp_path, text, encoding):
    file = tmp_path / "text"
    for mark in ("", "\ufeff"):
        for line_end in ("\n", "\r\n", "\r"):
            file.write_bytes((mark + text.replace("\n", line_end)).encode(encoding))
            assert read_text(file) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Un café noir.\n", "cp1252"),
        pytest.param("It’s a long story.\n" * 90, "cp1252", id="long"),
        ("你好，世界。", "gb18030"),
        ("こんにちは", "shift_jis"),
        ("こんにちは", "iso2022_jp"),
        ("Привет мир", "cp1251"),
        ("Red blue", "utf-32-le"),
    ],
    ids=ascii,
)
def test_another_encoding_must_be_named(tmp_path, text, encoding):
    file = tmp_path / "text"
    file.write_bytes(text.encode(encoding))
    with pytest.raises(InvalidRequestError, match="--encoding"):
        read_text(file)
    assert read_text(file, encoding) == text


def test_a_mark_wins_over_the_named_encoding(tmp_path):
    file = tmp_path / "text"
    for encoding in ("utf-8-sig", "utf-16", "utf-32"):
        file.write_text("Café", encoding)
        assert read_text(file, "cp1252") == "Café"


@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_a_zip_is_called_one(tmp_path, encoding):
    with zipfile.ZipFile(tmp_path / "book.docx", "w") as archive:
        archive.writestr("word/document.xml", "<p>Red blue.</p>")
    with pytest.raises(InvalidRequestError, match=r"book\.docx is a zip archive"):
        read_text(tmp_path / "book.docx", encoding)


@pytest.mark.parametrize(
    ("encoding", "control", "name"),
    [
        *((encoding, "\x1b[1m", "ESC") for encoding in (*UNMARKED, "utf-8-sig", "utf-16")),
        *((encoding, "\x03", "U.0003") for encoding in UNMARKED),
    ],
)
def test_a_control_character_is_named_with_its_line(tmp_path, encoding, control, name):
    file = tmp_path / "log"
    file.write_text(f"Red.\r\nThen {control}blue.", encoding)
    with pytest.raises(InvalidRequestError, match=f"character {name} on line 2"):
        read_text(file)


@pytest.mark.parametrize(
    ("encoding", "named"),
    [("utf-8-sig", None), ("utf-16", None), ("utf-8", "utf-8"), ("cp1252", "cp1252")],
)
def test_stray_controls_pass_where_the_encoding_is_known(tmp_path, encoding, named):
    file, text = tmp_path / "from-a-pdf", "A hy\x02phen.\0"
    file.write_text(text, encoding)
    assert read_text(file, named) == text


def test_a_stray_nul_does_not_turn_utf_8_into_chinese(tmp_path):
    (tmp_path / "text").write_text("It shut again at\0 dawn..")
    with pytest.raises(InvalidRequestError, match="is not text"):
        read_text(tmp_path / "text")


def test_a_mark_that_is_wrong_is_not_read_as_letters(tmp_path):
    file = tmp_path / "text"
    file.write_bytes("Un ".encode("utf-8-sig") + "café".encode("cp1252"))
    assert read_text(file, "cp1252") == "Un café"
