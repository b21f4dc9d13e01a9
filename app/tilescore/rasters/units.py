"""Reads the name of a unit of length, however a file spells it."""

import math
import re
from functools import cache, lru_cache
from typing import NamedTuple

_FOOT, _SURVEY_FOOT = 0.3048, 1200 / 3937
_COMMON: dict[str, tuple[float, *tuple[str, ...]]] = {
    "m": (1.0, "metre"),
    "km": (1000.0, "kilometre"),
    "dm": (0.1, "decimetre"),  # PROJ 9.5 gives 0.01.
    "cm": (0.01, "centimetre"),
    "mm": (0.001, "millimetre"),
    "um": (1e-6, "micrometre", "micron", "μm"),
    "nm": (1e-9, "nanometre"),
    "ft": (_FOOT, "foot", "international foot", "intl foot", "int foot", "foot i", "ift"),
    "us-ft": (_SURVEY_FOOT, "us survey foot", "us foot", "survey foot", "ftus", "usft", "sft"),
    "mi": (1609.344, "mile"),
}
"""By symbol: the metres in it, and its other names. PROJ knows the rarer units."""

_PLACEHOLDER = re.compile(
    r"|1|n/? ?a|nan|none|null|no|no units?|unk|unknown|undefined|unspecified|not applicable"
    r"|unitless|dimensionless|dns?|counts?|(raw )?(digital|data) numbers?"
)
_QUANTITY = re.compile(r"^((surface|ground) )?(elevation|height|altitude|depth|radius|z) (in )?")
_REFERENCE = re.compile(
    r"( (above|below|relative|wrt|from|over)\b.*"
    r"| ?(a ?m? ?s ?l|a ?g ?l|b ?m? ?s ?l|a ?o ?d)"
    r"| (msl|mllw|ahd|nap|odn|nhn|geoid|ellipsoid(al)?|orthometric|(navd|ngvd|egm|wgs) ?\d*))$"
)
_DOWNWARD = re.compile(r" below\b|b ?m? ?s ?l$")
_MULTIPLE = re.compile(r"(\d*\.?\d+(?:e[-+]?\d+)?)[ *]*([^\d.].*)")
_SPELLINGS = {"meter": "metre", "feet": "foot", "inches": "inch", "u s ": "us "}


class Unit(NamedTuple):
    """What a file says of its values. All is None if it says nothing."""

    metres: float | None = None
    unknown: str | None = None
    """The declared name, if it is not that of a length."""
    down: bool = False
    """Whether the name, such as "metres below sea level", counts downward."""


@lru_cache(maxsize=256)
def parse_unit(name: str) -> Unit:
    """A declared unit. A placeholder such as "N/A" or "DN" declares none.

    Examples
    --------
    >>> parse_unit("Kilometers above the areoid").metres
    1000.0
    >>> parse_unit("m/s").unknown
    'm/s'
    """
    name = name.strip()[:100]
    text, multiple = name.casefold().strip("<>{}[]()\"' "), 1.0
    if match := _MULTIPLE.fullmatch(text):  # as in "0.1 m"
        multiple, text = float(match[1]), match[2]
    elif _PLACEHOLDER.fullmatch(_words(text)):
        return Unit()
    text = _words(text)
    metres = _metres(_REFERENCE.sub("", _QUANTITY.sub("", text)))
    if metres is None or not 0 < metres * multiple < math.inf:
        return Unit(unknown=name)
    return Unit(metres * multiple, down=bool(_DOWNWARD.search(text)))


def unit_name(metres: float) -> str:
    """A name that `parse_unit` reads as exactly this length."""
    symbols = (symbol for symbol, (length, *_) in _COMMON.items() if length == metres)
    return next(symbols, f"{metres!r} m")


def rounded_unit(metres: float) -> float:
    """A length that WKT or PROJ gave to 15 digits, as the common unit that it stands for."""
    lengths = (length for length, *_ in _COMMON.values())
    return next((length for length in lengths if math.isclose(length, metres)), metres)


def _words(text: str) -> str:
    # A minus before a digit is an exponent, as in "m s-1".
    return " ".join(re.sub(r"[<>{}\[\]()\"'_.,:?]|-(?!\d)", " ", text).split())


def _key(words: str) -> tuple[str, ...]:
    """The same for "US survey feet" and "foot_survey_US"."""
    for spelling, usual in _SPELLINGS.items():
        words = words.replace(spelling, usual)
    singular = (re.sub(r"(?<=\w{3})s$|(?<=^[kc]m)s$", "", word) for word in words.split())
    return tuple(sorted("foot" if word == "ft" else word for word in singular))


def _metres(words: str) -> float | None:
    if not words:
        return None
    key = _key(words)
    return _common().get(key) or _registered().get(key)


@cache
def _common() -> dict[tuple[str, ...], float]:
    return {
        _key(_words(name.casefold())): metres
        for symbol, (metres, *names) in _COMMON.items()
        for name in (symbol, *names)
    }


@cache
def _registered() -> dict[tuple[str, ...], float]:
    from pyproj.database import get_units_map

    return {
        _key(_words(name.casefold())): unit.conv_factor
        for unit in get_units_map(category="linear").values()
        for name in (unit.name, unit.proj_short_name)
        if name
    }
