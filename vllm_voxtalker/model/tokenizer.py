"""Text to token ids, as the model was trained."""

import re

from transformers import LlamaTokenizerFast

WORD_START = "▁"
CHINESE_WORD = re.compile(r"[\u4e00-\u9fff]{2,}")
CONTROL_TOKEN = re.compile(r"<\|.+\|>")
WHITE_SPACE = re.compile(r"\s+")


class TextTokenizer:
    """A plain Llama tokenizer with no BOS, whatever class the checkpoint's own files name."""

    def __init__(self, model: str, revision: str | None = None) -> None:
        self._backend = LlamaTokenizerFast.from_pretrained(
            model, revision=revision
        ).backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        # Text that spells a control token stays text.
        added = [token.content for token in self._backend.get_added_tokens_decoder().values()]
        self._backend.add_special_tokens(list(filter(CONTROL_TOKEN.fullmatch, added)))
        self._backend.encode_special_tokens = True

        vocab = self._backend.get_vocab()
        unknown = vocab.get("<unk>", 0)
        self._by_character = {
            index: [vocab.get(character, unknown) for character in word]
            for token, index in vocab.items()
            if CHINESE_WORD.fullmatch(word := token.replace(WORD_START, "")) and word in vocab
        }

    def __call__(self, text: str) -> list[int]:
        """Runs of white space become one space, and Chinese words a token for each character."""
        ids = self._backend.encode(WHITE_SPACE.sub(" ", text), add_special_tokens=False).ids
        return [part for index in ids for part in self._by_character.get(index, (index,))]
