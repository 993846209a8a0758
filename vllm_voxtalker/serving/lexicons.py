"""The lexicons that the settings and programs give."""

import os
from collections.abc import Mapping
from pathlib import Path

from vllm_voxtalker.text.pronunciation.lexicon import MAX_FILE_ENTRIES, Lexicon
from vllm_voxtalker.text.pronunciation.lexicon_files import read_lexicon

LexiconSource = Mapping[str, str] | str | os.PathLike[str] | None


def load_lexicon(source: LexiconSource) -> Lexicon | None:
    """From a map or a file, without the limit on a request's entries."""
    if isinstance(source, str | os.PathLike):
        return read_lexicon(Path(source).expanduser())
    return None if source is None else Lexicon(source, MAX_FILE_ENTRIES)
