"""Signs of the language that a text is in, since no request names it."""

from functools import lru_cache

import regex

# No marker is a common English word.
_MARKERS = {
    "da": "og ikke det på til er af av och är att jeg jag har som med kr",
    "de": "der das und ist nicht ein eine mit ich wir sie zu von auf im dem für sind es vom zum "
    "zur habe haben wurde bei nach seit um kostet uhr",
    "es": "el la los las que una por y del es en un con para tengo tiene está cuesta años",
    "fi": "ja ei että oli hän mutta ovat kun olen se joka myös minulla",
    "fr": "le la les et est une des je il du nous vous pas un au dans avec sont ai ans à",
    "id": "yang dan ini itu saya tidak ada dengan untuk dari ke kami adalah di punya",
    "it": "il la che di è gli una della sono un ho ha anni",
    "nl": "de het een en niet ik zijn dat heb heeft voor op",
    "pl": "się nie na jest że w z oraz mam ma są",
    "pt": "não uma que os é da em ao um tenho tem para são anos",
    "sk": "sa je už v bol bola bolo sú aj ako byl byla jsem jsou že ve su biti az és egy hogy",
    "sw": "na ya wa kwa ni katika nina ana",
    "tl": "ang ng mga sa ay ako akong si",
    "tr": "ve bir bu için ile var yıl",
}
_MARKER_SETS = {language: frozenset(words.split()) for language, words in _MARKERS.items()}
_FOREIGN = frozenset().union(*_MARKER_SETS.values())
_ENGLISH = frozenset(
    "the and of to is was were are be been it that this these with for you your he she they we "  # noqa: SIM905
    "his her our their my have has had at from by not but what how which who will would can "
    "there about please in on".split()
)
# Words of other languages too, so they count for half.
_SHARED = frozenset("to is was we he her my had at by will for in on of".split())  # noqa: SIM905
_SCRIPTS = {
    "ru": regex.compile(r"\p{Cyrillic}"),
    "el": regex.compile(r"\p{Greek}"),
    "sk": regex.compile("[čďěľňřšťůžőű]"),
}
_YES_AND_NO = {
    **{"en": "yes no", "de": "ja nein", "es": "sí no", "fr": "oui non", "it": "sì no"},
    **{"nl": "ja nee", "pt": "sim não", "pl": "tak nie", "tr": "evet hayır", "ru": "да нет"},
    **{"ja": "はい いいえ", "ko": "예 아니요", "zh": "是 否"},
}
_EASTERN = {
    "ja": regex.compile(r"[\p{Hiragana}\p{Katakana}]"),
    "ko": regex.compile(r"\p{Hangul}"),
    "zh": regex.compile(r"\p{Han}"),
}
_VARIABLE = regex.compile(r"\b[\p{Latin}\p{Greek}]\b")
# "ve" in "we've" is no word.
_WORD = regex.compile(r"(?<![\p{L}\p{N}]|\p{L}['’](?=ve\b))\p{L}+")


def is_english(text: str) -> bool:
    """Whether a symbol after `text` is said in English, as it is when nothing shows otherwise."""
    return lean_to_english(_VARIABLE.sub("", text)) >= 0


def yes_or_no(is_yes: bool, before: str) -> str | None:
    """The word in the language of the text `before` it, if that is known."""
    languages = ["en"] if is_english(before) else []
    languages += [language for language, script in _EASTERN.items() if script.search(before)]
    languages += sorted(guess_languages(before) & _YES_AND_NO.keys() - {"en"})
    return _YES_AND_NO[languages[0]].split()[not is_yes] if languages else None


@lru_cache(maxsize=256)
def guess_languages(text: str) -> frozenset[str]:
    """The languages that a short text shows most signs of, and always English."""
    if lean_to_english(text) > 0:
        return frozenset({"en"})
    words = set(_WORD.findall(text.lower()))
    signs = {language: len(words & markers) for language, markers in _MARKER_SETS.items()}
    most = max(1, *signs.values())
    return frozenset(
        {"en"}
        | {language for language, count in signs.items() if count == most}
        | {language for language, script in _SCRIPTS.items() if script.search(text)}
    )


@lru_cache(maxsize=256)
def lean_to_english(text: str) -> int:
    """Above zero if `text` looks English, below if it looks foreign, and zero with no sign."""
    english = shared = foreign = 0
    for word in _WORD.findall(text):
        lower = word.lower()
        if lower in _ENGLISH:
            shared += lower in _SHARED
            english += lower not in _SHARED
        elif word.isascii():
            foreign += lower in _FOREIGN and (len(word) == 1 or not word.isupper())
        else:
            # A name keeps its accents in English.
            foreign += (
                lower in _FOREIGN or not word[0].isupper() or not word.encode("ascii", "ignore")
            )
    return 2 * english + shared - 2 * foreign
