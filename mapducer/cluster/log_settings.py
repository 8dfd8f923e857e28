"""The driver's logging, copied to a rank: the same levels, formats and destinations."""

import fcntl
import logging
import os
import sys
from contextlib import suppress
from typing import Any

from mapducer.base.errors import MapducerError
from mapducer.base.user_code import is_users
from mapducer.cluster.shipping import ship, unship

_STREAMS = ("stdout", "stderr")


def read() -> tuple[int, dict[str, Any]]:
    """The level below which logging is off, and each logger that is not as `getLogger` made it."""
    loggers = {}
    for logger in _loggers():
        if logger.level or logger.handlers or logger.filters or logger.disabled or not logger.propagate:
            name = "" if logger is logging.root else logger.name
            parts = None if _is_a_librarys(name) else (list(logger.filters), [*map(_describe, logger.handlers)])
            loggers[name] = logger.level, logger.propagate, logger.disabled, parts
    return logging.root.manager.disable, loggers


def write(state: tuple[int, dict[str, Any]]) -> None:
    global _configured
    least, loggers = state
    logging.disable(least)
    for name in {"", *_configured, *loggers}:
        logger = logging.getLogger(name)
        level, logger.propagate, logger.disabled, parts = loggers.get(name, (0, True, False, ([], [])))
        logger.setLevel(level)
        if parts:
            logger.filters, handlers = parts
            for handler in list(logger.handlers):
                logger.removeHandler(handler)
                handler.close()
            for description in filter(None, handlers):
                with suppress(Exception):
                    logger.addHandler(_rebuild(*unship(description)))
    _configured = set(loggers)


_configured: set[str] = set()


def append_to_files() -> None:
    """A log that was opened with mode "w" would otherwise write over the lines of other ranks."""
    for logger in _loggers():
        for handler in logger.handlers:
            _append(handler)


def _loggers() -> list[logging.Logger]:
    known = list(logging.root.manager.loggerDict.values())
    return [logging.root, *(logger for logger in known if isinstance(logger, logging.Logger))]


def _is_a_librarys(logger: str) -> bool:
    """A library adds its own handlers when a rank imports it."""
    return not is_users(sys.modules.get(logger.partition(".")[0]))


def _append(handler: logging.Handler) -> None:
    if isinstance(handler, logging.FileHandler):
        handler.stream = handler.stream or handler._open()
        fcntl.fcntl(handler.stream, fcntl.F_SETFL, fcntl.fcntl(handler.stream, fcntl.F_GETFL) | os.O_APPEND)


def _describe(handler: logging.Handler) -> bytes | None:
    """None for a handler that works only in this process."""
    seen = [handler.level, handler.formatter, getattr(handler, "stream", None), *handler.filters]
    if vars(handler).get("_mapducer", [None])[0] != seen:  # pickling it at every stage would be slow
        vars(handler)["_mapducer"] = seen, _pickled(handler)
    return vars(handler)["_mapducer"][1]  # type: ignore[no-any-return]


def _pickled(handler: logging.Handler) -> bytes | None:
    kind = type(handler)
    fields = {name: value for name, value in vars(handler).items() if name not in ("lock", "_mapducer")}
    stream = fields.pop("stream", None)
    standard = [name for name in _STREAMS if stream in (getattr(sys, name), getattr(sys, f"__{name}__"))]
    if isinstance(handler, logging.FileHandler):
        from logging.handlers import WatchedFileHandler

        _append(handler)
        fields |= {"mode": "a", "delay": True, "stream": None}
        if not is_users(sys.modules.get(kind.__module__)):
            # Rotating the file is left to the driver, and the ranks follow it.
            kind, fields = WatchedFileHandler, fields | {"dev": -1, "ino": -1}
    elif stream and not standard:
        return None
    with suppress(MapducerError):
        return ship((kind, fields, standard[0] if stream and standard else None))
    return None


def _rebuild(kind: type[logging.Handler], fields: dict[str, Any], standard: str | None) -> logging.Handler:
    handler = kind.__new__(kind)
    logging.Handler.__init__(handler)
    vars(handler).update(fields)
    if standard:
        vars(handler)["stream"] = getattr(sys, standard)
    return handler
