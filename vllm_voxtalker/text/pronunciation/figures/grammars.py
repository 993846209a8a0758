"""The grammars of `wetext`, the makers' normaliser, which is an optional extra."""

import logging
from functools import cache, lru_cache
from typing import Any

from vllm_voxtalker.errors import InvalidRequestError

logger = logging.getLogger("vllm.voxtalker")


class UnreadableError(Exception):
    """The grammar has no words for a figure."""


@cache
def load_grammars() -> dict[str, Any]:
    try:
        from wetext import Normalizer
    except ImportError as error:
        raise InvalidRequestError(
            "normalize needs an extra that is not installed: "
            "pip install 'vllm-voxtalker[normalize]'.",
            "normalize",
        ) from error
    return {language: Normalizer(lang=language, operator="tn") for language in ("en", "zh")}


def read(language: str, figure: str) -> str:
    """The words for one short figure. Given prose, the grammars would change plain words too."""
    words = _read(language, figure)
    if not words or "\\" in words or any(map(str.isdecimal, words)):
        raise UnreadableError(figure)
    return words


@lru_cache(maxsize=1 << 13)
def _read(language: str, figure: str) -> str:
    grammar = load_grammars()[language]
    try:
        return grammar.normalize(figure)
    except Exception:  # It asserts on input that it has no rule for.
        logger.debug("The %s grammar can't read %r.", language, figure)
        return ""
