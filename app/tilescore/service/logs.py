"""How servers and workers log: a line for each event, with the ids of its request and run."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from structlog import dev, processors, stdlib
from structlog.typing import EventDict, Processor

from tilescore.service.settings import Settings

# With structlog's context variables, ids added in a thread would not reach the request's line.
_ids: ContextVar[dict[str, object]] = ContextVar("ids")


def start_logging(settings: Settings) -> None:
    """Log to standard error: warnings as text for a person, or every event as JSON."""
    as_json = (settings.log_format or ("text" if sys.stderr.isatty() else "json")) == "json"
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logger = logging.getLogger("tilescore")
    logger.setLevel((settings.log_level or ("info" if as_json else "warning")).upper())
    logger.handlers.clear()  # The command line's handler would repeat each line.


def formatter(as_json: bool) -> logging.Formatter:
    """Formats the records of tilescore and of its libraries, with their `extra` fields."""
    steps: list[Processor] = [
        processors.TimeStamper("iso" if as_json else "%Y-%m-%d %H:%M:%S", utc=as_json, key="time"),
        processors.add_log_level,
        stdlib.add_logger_name,
        lambda _logger, _level, event: {**event, **_ids.get({})},
        stdlib.ExtraAdder(),
        stdlib.ProcessorFormatter.remove_processors_meta,
        # As plain text, since the console's own tracebacks show local variables, such as tokens.
        processors.format_exc_info,
    ]
    if as_json:
        steps += [_with_documented_names, processors.JSONRenderer(separators=(",", ":"))]
    else:
        steps += [dev.ConsoleRenderer(colors=False, repr_native_str=True, timestamp_key="time")]
    return stdlib.ProcessorFormatter(processors=steps)


def _with_documented_names(_logger: object, _level: str, event: EventDict) -> EventDict:
    names = {"event": "message", "exception": "traceback"}
    return {names.get(key, key): value for key, value in event.items() if key != "color_message"}


@contextmanager
def labelled(**ids: object) -> Iterator[None]:
    """Add `ids` to every line that the block logs."""
    earlier = _ids.set(ids)
    try:
        yield
    finally:
        _ids.reset(earlier)


def label(**ids: object) -> None:
    """Add `ids` to the rest of the enclosing `labelled` block, even from one of its threads."""
    _ids.get({}).update(ids)
