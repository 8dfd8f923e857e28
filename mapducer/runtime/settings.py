"""The options that every door shares."""

import inspect
import os
from dataclasses import dataclass
from numbers import Real
from typing import Any

from mapducer.base import environment
from mapducer.base.errors import UsageError, brief
from mapducer.base.units import parse_count, parse_size

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Settings:
    numkids: int | None = None
    usedb: bool = False
    memory: int | None = None  # bytes for each rank
    scratch: str | None = None
    retries: int = 0
    progress: bool = True
    checkpoint: str | None = None
    depends: tuple[str, ...] = ()
    report: str | None = None
    trust_checkpoint: bool = False
    max_errors: int = 0
    profile: bool = False
    sample: float | None = None
    supervised: bool = False  # the checkpoint is a supervisor's, which removes it when the whole script is done

    @staticmethod
    def parse(
        numkids: int | None = None,
        usedb: bool = False,
        memory: str | int | None = None,
        scratch: PathLike | None = None,
        retries: int = 0,
        progress: bool = True,
        checkpoint: PathLike | None = None,
        depends: Any = (),
        report: PathLike | None = None,
        trust_checkpoint: bool = False,
        max_errors: int = 0,
        profile: bool = False,
        sample: float | None = None,
    ) -> "Settings":
        """Check what the user gave, and make paths absolute so that they mean the same on every rank."""
        supervisors = environment.variable("MAPDUCER_CHECKPOINT") or None
        if sample is not None and (isinstance(sample, bool) or not isinstance(sample, Real) or not 0 < sample <= 1):
            raise UsageError(f"sample must be a share of the input, above 0 and up to 1, such as 0.01; not {sample!r}")
        settings = Settings(
            numkids=None if numkids is None else parse_count("numkids", numkids, 1),
            usedb=parse_flag("usedb", usedb),
            memory=None if memory is None else parse_size("memory", memory),
            scratch=_optional_path("scratch", scratch),
            retries=parse_count("retries", retries, 0),
            progress=parse_flag("progress", progress),
            checkpoint=_optional_path("checkpoint", supervisors if checkpoint is None else checkpoint),
            depends=tuple(map(os.path.abspath, parse_paths("depends", depends))),
            report=_optional_path("report", report),
            trust_checkpoint=parse_flag("trust_checkpoint", trust_checkpoint),
            max_errors=parse_count("max_errors", max_errors, 0),
            profile=parse_flag("profile", profile),
            sample=None if sample in (None, 1) else float(sample),
            supervised=supervisors is not None,
        )
        for path in settings.depends:
            if not os.path.exists(path):
                raise UsageError(f"depends names {path!r}, which does not exist")
        if path := settings.report or "":
            if not path.endswith((".json", ".html")):
                raise UsageError(f"report must be a path ending in .json or .html, not {report!r}")
            if os.path.isdir(path) or not os.access(os.path.dirname(path), os.W_OK):
                raise UsageError(f"cannot write the report to {path!r}; choose a file in an existing, writable folder")
        return settings


def check_function(name: str, function: Any, parameters: str) -> None:
    try:
        inspect.signature(function).bind(*parameters.split())
    except ValueError:  # some functions written in C have no signature
        pass
    except TypeError:
        raise UsageError(f"{name} must be a function of ({parameters}), not {brief(function)}") from None


def parse_flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def parse_path(name: str, value: object) -> str:
    path = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not path or not isinstance(path, str) or "\0" in path:
        raise UsageError(f"{name} must be a path (str or Path), not {value!r}")
    return os.path.expanduser(path)


def parse_paths(name: str, value: Any) -> list[str]:
    several = hasattr(value, "__iter__") and not isinstance(value, str | bytes | os.PathLike)
    return [parse_path(name, path) for path in (value if several else [value])]


def _optional_path(name: str, value: object) -> str | None:
    return None if value is None else os.path.abspath(parse_path(name, value))
