"""Telling an abbreviation's full stop from a sentence's, without being given the language."""

from functools import lru_cache

import regex
import sentencex

from vllm_voxtalker.text.languages import guess_languages

_DOTTED_ORDINALS = {"da", "de", "fi", "pl", "sk", "tr"}
_LAST_WORD = regex.compile(r"(?r)[\p{L}\p{M}\p{N}.'’°]*")
_ABBREVIATION = regex.compile(
    # Initials, also in scripts with no case. Thai has a dot only in abbreviations.
    r"\p{LC}|(?:\p{LC}{1,2}\.)+\p{LC}{1,3}|.*\p{Thai}|[Nn][°º]"
    r"|(?!है|थ[ाीे]|हो)(?:[\p{Arabic}\p{Hebrew}\u0900-\u0d7f]\p{M}*\.?\b){1,4}|श्री|प्रो|प्रा"
    # Titles that are a word in no language: those with no vowel, and a few more.
    r"|(?!Hm|Mm|Sh|Ps|Br|Gr|Zz|Ts|Pf)[B-DF-HJ-NP-TV-XZ][b-df-hj-np-tv-xz]{1,3}"
    r"|Sra|Srta|Dra|Dott|Mme|Mlle|Ing|Lic|Avv|Arq|Profa|[A-Z]{2}Dr|TP|TS|PGS|ThS"
    # Common ones that the segmenter's lists lack.
    r"|(?i:approx|incl|excl|esp|dept|govt|eqs?|vols?|pp|ch|mio|mrd|tel|ul|вул|ул|бул|проф|акад|им|ім)"
)
# A name or an example follows these, whatever it looks like.
_LEADS_ON = regex.compile(
    r"(?!(?:Co|Corp|Inc|Ltd|Jr|No|Ave|Rd|Blvd)$)\p{Lu}\p{Ll}+"
    r"|(?i:e\.g|i\.e|vs?|cf|viz|ca|bzw|vgl|z\.b|d\.h|np|t\.ex|f\.eks|см|напр)"
)
_ORDINAL = regex.compile(r"\d{1,3}|(?=..)X{0,3}(?:IX|IV|V?I{0,3})")
_GERMAN_DATE = regex.compile(
    r"Januar|Jänner|Februar|März|April|Mai|Ju[nl]i|August|Oktober|(?:Sept|Nov|Dez)ember|Jahrhundert"
)
# With a capital, these open a sentence and are not names.
_OPENERS = regex.compile(
    r"The|Th(?:is|at|ese|ose|ey|ere|en|eir)|Its?|I|He|She|We|You|Your|His|Her|My|Our|But|And|If|In"
    r"|Wh(?:at|en|ere|o|y|ich)|How|However|Did|Do|Does|Is|Are|Was|Were|Please|Let|After|Now|So"
    r"|Der|Die|Das|Er|Sie|Es|Wir|Ich|Dann|Danach|Aber|Det|Hvad|Jeg|Jag|Hun|Vi|Het|Wij|Ik"
    r"|Il|Elle|Nous|Je|Mais|Ella|Pero|Luego|Ele|Ela|Hän|Se|To|Potom|Bu|Он[аи]?|Это|Мы|Но|Потом"
)


def last_word(before: str) -> str:
    return _LAST_WORD.match(before)[0].lstrip(".'’")


def is_abbreviation(word: str, before: str) -> bool:
    """Whether a full stop may belong to `word`, the last of `before`.

    In doubt the answer is yes: a missed sentence end only makes a piece longer.
    """
    if _ABBREVIATION.fullmatch(word):
        return True
    # One language's abbreviation is another's word ("red." in Dutch and English), so a language's
    # list applies only after some sign of that language.
    is_word = bool(word) and not word.isdigit()
    return is_word and any(_is_listed(language, word) for language in guess_languages(before))


def is_also_word(abbreviation: str) -> bool:
    """Whether it is an abbreviation only before a number, as in "No. 5"."""
    return abbreviation.lower() in ("no", "art", "fig", "mar", "sat", "sun", "sec", "min", "max")


def may_be_ordinal(word: str) -> bool:
    return _ORDINAL.fullmatch(word) is not None


def is_ordinal(word: str, before: str, following: str) -> bool:
    """Whether a number and a full stop are an ordinal, though a capital comes next."""
    if guess_languages(before) == {"en"}:
        return not word.isdigit() or _GERMAN_DATE.match(following) is not None
    return has_dotted_ordinals(before) and not opens_sentence(following)


def has_dotted_ordinals(before: str) -> bool:
    return bool(guess_languages(before) & _DOTTED_ORDINALS)


def may_end_sentence(abbreviation: str, before: str) -> bool:
    """Whether its full stop can serve the sentence too, as in "made in the U.S. It is"."""
    is_chained = len(abbreviation) == 1 and before[-3:-1] == ". " and before[-4:] != "т. д"
    return not is_chained and not _LEADS_ON.fullmatch(abbreviation)


def opens_sentence(word: str) -> bool:
    return _OPENERS.fullmatch(word) is not None


@lru_cache(maxsize=4096)
def _is_listed(language: str, word: str) -> bool:
    # Imported late: a text of one piece needs no sentence ends.
    return len(sentencex.segment(language, f"xxxx {word}. Xxxx xxxx")) == 1
