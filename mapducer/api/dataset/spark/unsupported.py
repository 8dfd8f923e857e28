"""One clear line for each part of PySpark that is not here."""

from typing import Any, NoReturn

from mapducer.base.errors import UsageError


class Unsupported(UsageError, AttributeError):
    """It is an AttributeError too, so that `hasattr` still answers."""


def refuse(name: str) -> NoReturn:
    raise Unsupported(
        f"{name} is not supported: RDD scripts run here, but not DataFrames, SQL, MLlib, streaming or the JVM's classes"
    )


def refused(name: str) -> Any:
    """A method that refuses."""
    return lambda *_arguments, **_options: refuse(name)


class Missing(type):
    """A name that may be imported, as scripts often import what they never use. Any use of it is refused."""

    def __call__(cls, *_arguments: object, **_options: object) -> NoReturn:
        refuse(cls.__name__)

    def __getattr__(cls, name: str) -> NoReturn:
        refuse(f"{cls.__name__}.{name}")


class Partial:
    """An object of which only a few attributes exist here."""

    def __getattr__(self, name: str) -> Any:
        refuse(f"{type(self).__name__}.{name}")
