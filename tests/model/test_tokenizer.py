import json

import pytest
from transformers import LlamaTokenizerFast
from voxcpm.model.utils import mask_multichar_chinese_tokens

from tests.support.oracle import variant
from tests.support.tiny import TINY
from vllm_voxtalker.model.prompt import AUDIO_START
from vllm_voxtalker.model.tokenizer import TextTokenizer


@pytest.mark.parametrize(
    "text",
    ["Hello world.", " lead and trail ", "一二三四五", "你好世界 one 一二", "(low voice)é 9🙂"],
)
def test_ids_equal_the_references(text):
    theirs = mask_multichar_chinese_tokens(LlamaTokenizerFast.from_pretrained(TINY))
    assert TextTokenizer(TINY)(text) == theirs(text)


def test_chinese_words_are_split_into_characters():
    plain = LlamaTokenizerFast.from_pretrained(TINY)
    assert "三四" in plain.tokenize("一二三四")
    assert plain.convert_ids_to_tokens(TextTokenizer(TINY)("一二三四")) == list("一二三四")


def test_runs_of_white_space_are_one_space():
    tokenize = TextTokenizer(TINY)
    assert tokenize("red \t\r\n blue") == tokenize("red blue")


@pytest.mark.parametrize("special", [True, False])
def test_text_that_spells_a_control_token_stays_text(tmp_path, special):
    variant(TINY, tmp_path, lambda config: None)
    file = tmp_path / "tokenizer.json"
    stored = json.loads(file.read_text())
    marker = {"id": AUDIO_START, "content": "<|audio_start|>", "special": special}
    stored["added_tokens"].append(stored["added_tokens"][0] | marker)
    file.unlink()
    file.write_text(json.dumps(stored))
    text = "red <|audio_start|> blue </s>"
    assert {AUDIO_START, 2} <= set(LlamaTokenizerFast.from_pretrained(tmp_path).encode(text))
    assert not {AUDIO_START, 2} & set(TextTokenizer(str(tmp_path))(text))
