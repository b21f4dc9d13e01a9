import json
import logging
import re
import sys

import pytest

from tilescore.service import logs

HOSTILE = 'a\nb"\x1b[2J\udc80 %s {0}'


def formatted(as_json, message="Did %d", arguments=(3,), error=None, **extra):
    logger = logging.getLogger("tilescore.example")
    record = logger.makeRecord(
        logger.name, logging.WARNING, "", 0, message, arguments, error, extra=extra
    )
    with logs.labelled(request="q1"):
        logs.label(token=7)
        return logs.formatter(as_json).format(record)


def test_a_json_line_has_the_documented_fields():
    line = json.loads(formatted(True, run="r1", color_message="uvicorn adds this"))

    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", line.pop("time"))
    assert line == {
        **{"level": "warning", "logger": "tilescore.example", "message": "Did 3"},
        **{"request": "q1", "token": 7, "run": "r1"},
    }


def test_users_text_stays_within_its_json_field():
    text = formatted(True, "Got %s", (HOSTILE,), path=HOSTILE)

    assert text.isprintable()
    assert (json.loads(text)["message"], json.loads(text)["path"]) == (f"Got {HOSTILE}", HOSTILE)


@pytest.mark.parametrize("path", [HOSTILE, "\x1b[2J"])
def test_users_text_cannot_start_a_line_or_steer_a_terminal(path):
    text = formatted(False, path=path)

    assert text.isprintable()
    assert f"path={path!r}" in text


@pytest.mark.parametrize("as_json", [True, False])
def test_a_traceback_shows_no_local_variables(as_json):
    secret = "".join(reversed("drowssap"))
    try:
        raise ValueError(len(secret))
    except ValueError:
        text = formatted(as_json, error=sys.exc_info())

    assert (json.loads(text)["traceback"] if as_json else text).endswith("ValueError: 8")
    assert secret not in text
