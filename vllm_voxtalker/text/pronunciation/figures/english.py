"""English figures.

The grammar is asked for one part at a time: a number, a year, a unit. That keeps edits narrow, and
its answers few enough to remember. Anything that fits no form here, such as `v2.1.3` or an
address, stays as it is, and so does a form that has two readings.
"""

from collections.abc import Iterator

import regex

from vllm_voxtalker.text.edits import Edit
from vllm_voxtalker.text.pronunciation.figures.grammars import UnreadableError, read

_MONTHS = "January February March April May June July August September October November December"
_MONTH_NAMES = _MONTHS.split()
_SHORT_MONTHS = {name[:3]: name for name in _MONTH_NAMES if name != "May"} | {"Sept": "September"}
_SHORT_MONTH = "|".join(_SHORT_MONTHS)
_MONTH = "|".join([*_MONTH_NAMES, *_SHORT_MONTHS])
# What a figure can have before its first digit.
LEAD = rf"[-−+#~(.'’]{{0,2}}(?:\p{{Sc}} ?)?\.?|\bUS\$|\b(?:{_SHORT_MONTH})\.? "
_POWERS = ["", " thousand", " million", " billion", " trillion"]
_SCALES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}
# Each currency, and its hundredth, for one and for several.
_CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "€": ("euro", "euros", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "₩": ("won", "won"),
}
_GRAMMAR_UNITS = (
    "% ° °C °F ℃ km cm mm nm mi yd ft km² m² m³ kg g mg lb lbs oz ml mph km/h rpm hp kW "
    "Hz MHz GHz KB MB GB TB Mbps ms min h"
)
# Those that the grammar lacks or misreads. "~" stands for the plural's ending.
_OTHER_UNITS = {
    **{"m": "meter~", "m/s": "meter~ per second", "kph": "kilometer~ per hour", "L": "liter~"},
    **{"mL": "milliliter~", "gal": "gallon~", "tsp": "teaspoon~", "tbsp": "tablespoon~"},
    **{"W": "watt~", "V": "volt~", "kWh": "kilowatt hour~", "mAh": "milliamp hour~"},
    **{"hr": "hour~", "hrs": "hour~", "mins": "minute~", "sec": "second~", "dB": "decibel~"},
    **{"kB": "kilobyte~", "kcal": "kilocalorie~", "µg": "microgram~", "¢": "cent~"},
    **{"kHz": "kilohertz", "Gbps": "gigabit~ per second", "fps": "frame~ per second"},
}
_PER = {"mo": "month", "yr": "year", "hr": "hour", "h": "hour", "s": "second", "min": "minute"}
_PER |= {"wk": "week", "kg": "kilogram", "lb": "pound", "km": "kilometer", "gal": "gallon"}
_SIGNS = {"-": "minus ", "−": "minus ", "+": "plus ", "#": "number ", "~": "about "}

_NUMBER = (
    r"(?:(?:[0-9]{1,3}(?:,[0-9]{3}){1,4}|[0-9]{1,20})(?:\.[0-9]{1,10})?"
    # After anything else, the dot is a stop or part of an ellipsis.
    r"|(?<![^\s(\[\p{Sc}−+~=-]|\. \. )\.[0-9]{1,10})"
)
_CURRENCY = f"[{''.join(_CURRENCIES)}]"
_SCALE = r"(?:[kKmMBT]|bn| (?:thousand|[mb]illion|trillion))"
_SIGN = r"(?P<sign>(?<![^\s(\[])[-−+#~])?"
_RATE = r"(?P<per>/[a-z]{1,10})?"
_CLOCK = r"(?:[01]?[0-9]|2[0-3]):[0-5][0-9]"
_DAY = r"(?:[12][0-9]|3[01]|0?[1-9])"
_ENDING = "(?:st|nd|rd|th)"
_NOON = r" ?(?i:[ap]m|[ap]\.m)"
_UNIT = "|".join(
    map(regex.escape, sorted([*_GRAMMAR_UNITS.split(), *_OTHER_UNITS], key=len, reverse=True))
)
_FORMS = [
    rf"{_SIGN}(?P<money>(?:US)?(?P<currency>{_CURRENCY}) ?(?P<low>{_NUMBER})(?P<scale>{_SCALE})?"
    rf"(?:[-–]{_CURRENCY}?(?P<high>{_NUMBER})(?P<high_scale>{_SCALE})?)?){_RATE}",
    rf"{_SIGN}(?P<money>(?P<low>{_NUMBER}) ?(?P<currency>{_CURRENCY})){_RATE}",
    rf"(?P<date>(?P<y>[12][0-9]{{3}})[-/](?P<m>0[1-9]|1[0-2])[-/](?P<d>{_DAY}))",
    rf"(?P<date>(?P<m>1[0-2]|0?[1-9])/(?P<d>{_DAY})/(?P<y>[12][0-9]{{3}}|[0-9]{{2}}))",
    rf"(?P<date>(?P<d>{_DAY})/(?P<m>1[0-2]|0?[1-9])/(?P<y>[12][0-9]{{3}}|[0-9]{{2}}))",
    r"(?P<digits>(?:\+?1[- ])?(?:\([0-9]{3}\) ?|[0-9]{3}[-.])[0-9]{3}[-.][0-9]{4})",
    r"(?P<digits>[0-9]{3}-(?![0-9]{2}00)[0-9]{4}|0[0-9]{1,19}(?!:)|\+?[0-9]{10,20})",
    r"(?P<digits>(?<=\b(?i:call|dial|calling|called|dialed|dialled|code|zip|pin)(?: is)? )"
    r"(?![0-9]+00\b)[0-9]{3,9})",
    rf"(?P<clock>{_CLOCK})(?:(?P<to>[-–])(?P<clock>{_CLOCK}))?(?P<noon>{_NOON})?",
    rf"(?P<clock>1[0-2]|[1-9])(?:(?P<to>[-–])(?P<clock>1[0-2]|[1-9]))?(?P<noon>{_NOON})",
    rf"(?:(?P<month>(?:{_SHORT_MONTH})\.?) |(?<=\b(?:{_MONTH}) ))"
    rf"(?P<day>{_DAY}{_ENDING}?)(?:(?P<to>[-–])(?P<day>{_DAY}{_ENDING}?))?(?! ?%)",
    rf"(?P<day_of>{_DAY}{_ENDING}?)(?= (?:{_MONTH})\b)"
    rf"(?: (?P<month>(?:{_SHORT_MONTH})\b(?:\.(?= [0-9]{{4}}))?))?",
    rf"(?P<ordinal>(?:[0-9]{{1,3}}(?:,[0-9]{{3}}){{0,3}}|[0-9]{{4,9}}){_ENDING})",
    # "30s" alone may be seconds.
    r"(?P<decade>(?:['’]|1[1-9]|20|(?<=\b(?:[Tt]he|his|her|my|their|early|mid|late)[ -]))"
    r"[0-9]0['’]?s)",
    r"(?P<always>24/7)",
    r"(?P<fraction>(?:[0-9]{1,2} )?(?:1/[2-9]|[2-9]/(?:[3-9]|10|16)|1/10))",
    # "5m" may be millions, minutes or meters.
    rf"{_SIGN}(?P<number>{_NUMBER})(?:%?(?P<to>[-–])(?P<number>{_NUMBER}))?"
    rf"(?:(?P<short>[kKM]|bn)|(?P<times>[x×])|(?!m\b(?![/²³]))(?P<unit> ?(?:{_UNIT})){_RATE})?",
]
FIGURE = regex.compile(
    r"(?<![\w@\p{Sc}]|[\w/][./=?&]|[0-9][-–,:'’]|(?:[0-9](?:[eE]|st|nd|rd|th)|\p{Sc})[-–+])"
    rf"(?:{'|'.join(_FORMS)})"
    r"(?![\w@%°]|[./]\w|[-–,:][0-9]|['’][0-9])"
)
# As in "a $5 bill".
_ARTICLE = regex.compile(r"(?<=\b[Aa]n? )")
_YEAR = regex.compile(r"1[1-9][0-9]{2}|20[0-9]{2}|10[1-9][0-9]")

_DATE_OR_FRACTION = regex.compile(r"(?<=\b(?i:on|by|until|till|from|since|due|before|after) )")
_PHONE = regex.compile(r"(?<=\b(?i:call|dial|phone|tel|fax|text|number)\b[^.!?]{0,24})|\d{3}-0")
_RATIO = regex.compile(r"(?<=\b(?i:ratio|scale|odds)\b.{0,8})|[\d:]+ (?:ratio|scale|odds)\b")
_PLURAL = regex.compile(
    r" (?:people|men|women|children|feet|(?!(?:perhaps|always|across|towards|does|this|thus)\b)"
    r"[a-z]{3,}(?<![su])s)\b"
)
# As in "March 5 miles", but not "on March 5 people left".
_COUNTED = regex.compile(
    rf"{_PLURAL.pattern}| (?:{_UNIT}|more|percent|mile|kilomet(?:er|re)|step|pace|hour|day)(?!\w)"
)
_ON_A_DAY = regex.compile(r"(?<=\b[Oo]n \w+ )")
_AFTER_YEAR = regex.compile(r"(?<=\b(?i:in|since|by|until|the|year|of) )")
_NOON_FOLLOWS = regex.compile(rf"{_NOON}\b")
_AFTER_POINT = regex.compile(r"(?<=(?<!\. ?)\.)")
_GROUPED = regex.compile(r"\d{1,3} \d{3}\b|(?<=\b\d{1,3} )\d{3}\b")


def _is_ambiguous(match: regex.Match[str]) -> bool:
    text, (start, end) = match.string, match.span()
    if _GROUPED.match(text, start) or _AFTER_POINT.match(text, start):
        return True
    if match["date"]:
        day, month = int(match["d"]), int(match["m"])
        return match.start("y") > start and day <= 12 and day != month
    if match["day"] and match["day"].isdigit() and not match["month"]:
        return bool(_COUNTED.match(text, end)) and not _ON_A_DAY.match(text, start)
    if match["fraction"]:
        top, bottom = map(int, match["fraction"].split()[-1].split("/"))
        return top >= bottom or bool(_DATE_OR_FRACTION.match(text, start))
    if match["digits"]:
        if text.endswith(("'", "’"), 0, start) and len(match[0]) == 2:  # a year
            return True
        # "250-1250" may be a range.
        return bool(regex.fullmatch(r"\d{3}-\d{4}", match[0])) and not _PHONE.match(text, start)
    if match["clock"]:
        return not match["noon"] and (match[0].startswith("0:") or bool(_RATIO.match(text, start)))
    if not match["number"]:
        return False
    first, last = match.captures("number")[0], match["number"]
    if match["to"]:
        # A pair that falls is a score, a subtraction, or a year and its month.
        low = first[2:] if _YEAR.fullmatch(first) and len(last) == 2 else first
        return float(low.replace(",", "")) >= float(last.replace(",", ""))
    if match["short"]:  # kelvins, a screen, a pension or a company
        is_name = match["short"] == "K" or match[0] in ("4k", "8k", "401k")
        return is_name or (match["short"] == "M" and not _PLURAL.match(text, end))
    if match[0] == last and _YEAR.fullmatch(last) and _PLURAL.match(text, end):
        return not (last.endswith("00") or _AFTER_YEAR.match(text, start))
    is_code = match["sign"] == "#" and len(last) >= 6
    return is_code or bool(_NOON_FOLLOWS.match(text, end))


def find_edits(match: regex.Match[str]) -> Iterator[Edit]:
    def edit(group: str, words: str) -> Edit:
        return Edit(match.start(group), match.end(group), words)

    def each(group: str) -> Iterator[tuple[int, int, str]]:
        return ((*span, match.string[slice(*span)]) for span in match.spans(group))

    if _is_ambiguous(match):
        return
    if match["sign"]:
        yield edit("sign", _SIGNS[match["sign"]])
    if match["money"]:
        yield edit("money", _money(match))
    if match["date"]:
        month = _MONTH_NAMES[int(match["m"]) - 1]
        yield edit("date", f"{month} {_ordinal(match['d'])}, {_year(match['y'])}")
    if match["digits"]:
        groups = ", ".join(map(_digits, regex.findall("[0-9]+", match["digits"])))
        yield edit("digits", "plus " * match["digits"].startswith("+") + groups)
    for start, end, clock in each("clock"):
        yield Edit(start, end, _clock(clock, bool(match["noon"])))
    if match["noon"] and not match["noon"].endswith((" AM", " PM")):
        noon = match["noon"].strip().upper()
        yield Edit(match.end("noon") - len(noon), match.end("noon"), _spaced(match["noon"], noon))
    for start, end, day in each("day"):
        yield Edit(start, end, _ordinal(day))
    if match["day_of"]:
        has_article = match.string.endswith(("the ", "The "), 0, match.start())
        yield edit("day_of", f"{'' if has_article else 'the '}{_ordinal(match['day_of'])} of")
    if match["month"]:
        yield edit("month", _SHORT_MONTHS[match["month"].rstrip(".")])
    if match["ordinal"]:
        yield edit("ordinal", _ordinal(match["ordinal"]))
    if match["decade"]:
        decade = _year(match["decade"].strip("'’s"))
        yield edit("decade", decade[:-1] + "ies" if decade.endswith("y") else decade + "s")
    if match["always"]:
        yield edit("always", "twenty four seven")
    if match["fraction"]:
        yield edit("fraction", read("en", match["fraction"]))
    is_bare = not (match["sign"] or match["unit"] or match["short"] or match["times"])
    is_years = is_bare and match["number"] and _YEAR.fullmatch(match.captures("number")[0])
    for start, end, number in each("number"):
        yield Edit(start, end, _year(number) if is_years else _number(number))
    if match["to"]:
        after_percent = match.string[match.start("to") - 1] == "%"
        yield Edit(match.start("to") - after_percent, match.end("to"), " to ")
    if match["short"]:
        yield edit("short", " " + _SCALES[match["short"].lower()])
    if match["times"]:
        yield edit("times", " times")
    if match["unit"]:
        unit = match["unit"].strip()
        words = _spaced(match["unit"], _unit(unit, match["number"] == "1"))
        yield Edit(match.end("unit") - len(unit), match.end("unit"), words)
    if match["per"]:
        yield edit("per", f" per {_PER.get(match['per'][1:], match['per'][1:])}")


def _spaced(written: str, words: str) -> str:
    return words if written.startswith(" ") else f" {words}"


def _digits(digits: str) -> str:
    return " ".join(read("en", digit) for digit in digits)


def _number(number: str) -> str:
    whole, _, decimals = number.replace(",", "").partition(".")
    if len(whole) > 3 * len(_POWERS):
        raise UnreadableError(number)
    groups = list(enumerate(reversed(f"{int(whole or 0):,}".split(","))))
    words = [read("en", str(int(group))) + _POWERS[power] for power, group in groups if int(group)]
    said = " ".join(reversed(words)) or "zero"
    return f"{said} point {_digits(decimals)}" if decimals else said


def _year(number: str) -> str:
    if len(number) == 2 and number[0] == "0":
        return "two thousand" if number == "00" else f"oh {_number(number)}"
    return (
        read("en", number).replace(" zero ", " oh ") if _YEAR.fullmatch(number) else _number(number)
    )


def _ordinal(number: str) -> str:
    value = int(regex.sub("[^0-9]", "", number))
    if not (last := value % 100):
        return _number(str(value)) + "th"
    ending = "th" if 10 < last < 14 else {1: "st", 2: "nd", 3: "rd"}.get(last % 10, "th")
    words = read("en", f"{last}{ending}")
    return f"{_number(str(value - last))} and {words}" if value > last else words


def _clock(clock: str, has_noon: bool) -> str:
    hour, _, minute = clock.partition(":")
    if minute in ("", "00"):
        ending = "" if has_noon else " o'clock" if 0 < int(hour) <= 12 else " hundred"
        return _number(hour) + ending
    return f"{_number(hour)} {'oh ' * minute.startswith('0')}{_number(minute)}"


def _unit(unit: str, is_one: bool) -> str:
    if unit in _OTHER_UNITS:
        return _OTHER_UNITS[unit].replace("~", "" if is_one else "s")
    return read("en", f"{1 if is_one else 5} {unit}").partition(" ")[2]


def _money(match: regex.Match[str]) -> str:
    one, several, *hundredths = _CURRENCIES[match["currency"]]
    if _ARTICLE.match(match.string, match.start()):
        several = one
    whole, _, cents = match["low"].partition(".")
    if match["scale"] or match["high"] or (cents and (len(cents) != 2 or not hundredths)):
        amounts = [(match["low"], match["scale"]), (match["high"], match["high_scale"])]
        said = (_amount(number, scale) for number, scale in amounts if number)
        return f"{' to '.join(said)} {several}"
    parts = []
    if whole.strip("0") or not cents.strip("0"):
        parts.append(f"{_number(whole)} {one if whole == '1' else several}")
    if cents.strip("0"):
        parts.append(f"{_number(cents)} {hundredths[cents != '01']}")
    return " and ".join(parts)


def _amount(number: str, scale: str | None) -> str:
    words = _number(number.removesuffix(".00"))
    return f"{words} {_SCALES.get(scale.lower(), scale.strip())}" if scale else words
