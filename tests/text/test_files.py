import pytest

from vllm_voxtalker import InvalidRequestError
from vllm_voxtalker.text.files import read_text


@pytest.mark.parametrize(
    "text", ["Red.", "Café\nnoir.\n\n“Yes” 😀", "Привет мир", "一二三四。\n五六。"], ids=ascii
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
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
