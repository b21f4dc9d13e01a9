"""The words of file names: those that say what a file holds, rather than which tile it is."""

import re
from functools import lru_cache

_DEPTHS = "depth depths disp disparity dem dsm dtm elevation height heights agl"
_OTHERS = "rgb color colour colored coloured image img sat lr lq normal normals instance vis"
_ROLES = """gt groundtruth ground truth true ref reference target label labels ids mask masks valid
    validity fine coarse seg segmentation annotation ann hr hq sr clean sharp noisy real fake
    sync map images input pred preds predicted prediction predictions out output outputs est
    result results x"""

DEPTH_WORDS = frozenset(_DEPTHS.split())
AUXILIARY_WORDS = frozenset(_OTHERS.split())
"""What data sets keep beside a reference: the model's input, a preview, or another task's truth."""
ROLE_WORDS = DEPTH_WORDS | AUXILIARY_WORDS | frozenset(_ROLES.split())

# A number keeps its sign and its decimals, so that -1 and 1.5 are never taken for 1.
_WORD = re.compile(
    r"(?:(?<![^\W_])-)?\d+(?:\.\d+)*"
    r"|x(?=\d{1,2}(?!\d))"  # an upscaling, as in birdx4
    r"|[A-Z]+(?![a-wyz]|x(?!\d))"
    r"|[A-Z]?(?:(?!x\d{1,2}(?!\d))[^\W\d_A-Z])+"
    r"|[A-Z]"
)
_FIELD = re.compile(r"[^\W_]+")


def word_spans(name: str) -> list[tuple[int, int]]:
    """Where the words are. They end at separators, at capitals, and where digits start or stop."""
    return [word.span() for word in _WORD.finditer(name)]


def words(name: str) -> list[str]:
    """The words and numbers of a name, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


def split_role(name: str) -> tuple[str, tuple[str, ...]]:
    """A name without the fields that only say what the file holds, and those fields.

    `aachen_12_labelIds` gives `aachen_12` and `labelIds`.
    """
    kept, role, end = "", [], 0
    for field in _FIELD.finditer(name):
        if _is_role(field[0]):
            role.append(field[0])
            # A role that starts a file's name leaves the end of its folder in place.
            kept += "__" if name[end : field.start()] == "__" and not kept.endswith("__") else ""
        else:
            separator = name[end : field.start()]
            bare = not kept or kept.endswith("__")
            is_sign = separator.endswith("-") and (len(separator) > 1 or end == 0)
            kept += ("-" * is_sign if bare else separator) + field[0]
        end = field.end()
    return kept, tuple(role)


@lru_cache(maxsize=4096)
def _is_role(field: str) -> bool:
    return field.isalpha() and field != "x" and ROLE_WORDS.issuperset(words(field) or [field])
