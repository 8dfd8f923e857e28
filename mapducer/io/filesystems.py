"""One path syntax for every door, and URLs through fsspec, which is imported only when one is used."""

import errno
import os
import re
import time
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar
from urllib.parse import unquote

from mapducer.base.errors import MapducerError, UsageError

T = TypeVar("T")

COMMITTING = "_COMMITTING"  # starts a name in a folder whose parts are being replaced, and which must not be read

_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
_SQUEEZED_URL = re.compile(r"(s3[an]?|gc?s|az|abfss?|https?|hdfs):/(?!/)")  # what pathlib makes of one
_SECRET = re.compile(r"[^/]*//[^/@:]*:(?!\d+/)[^@]*@|https?://(?:[^/]*@|.*\?)")
_ATTEMPTS = 5
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, FileExistsError)


def is_url(path: str) -> bool:
    """For a path that `resolve` gave."""
    return "://" in path and _URL.match(path) is not None


def resolve(path: str) -> str:
    """A local path or a URL. `file://` is taken off. A URL that holds credentials is refused, without showing them."""
    if path[:6].lower() == "file:/":
        local = re.sub(r"^//(localhost(?=/))?", "", path[5:])
        return local if os.path.lexists(local) else unquote(local, errors="surrogateescape")
    if (squeezed := _SQUEEZED_URL.match(path)) and not os.path.lexists(path):
        path = f"{squeezed[1]}:{'///' if squeezed[1] == 'hdfs' else '//'}{path[squeezed.end() :]}"
    if not (url := _URL.match(path)):
        return path
    scheme = re.sub(r"^s3[an]$", "s3", url[1].lower())
    path = f"{scheme}://{path[url.end() :]}"
    if _SECRET.match(path):
        raise UsageError(
            f"a {scheme}:// URL holds credentials, which would reach logs and reports. Take them out of it, and give "
            "them in the usual place, such as the environment or ~/.aws/credentials"
        )
    return path


def locate(url: str) -> tuple[Any, str]:
    """The URL's fsspec filesystem, which caches no listings, and its path there."""
    scheme, _, rest = url.partition("://")
    filesystem = _filesystem(scheme, rest.partition("/")[0], os.getpid(), _configuration())
    # fsspec would take "?" for the start of a query.
    return filesystem, rest.rstrip("/") if scheme == "s3" else filesystem._strip_protocol(url)


def _configuration() -> tuple[tuple[str, str], ...]:
    return tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))


@cache
def _filesystem(scheme: str, host: str, *_: object) -> Any:
    options = {"use_listings_cache": False, "skip_instance_cache": True}
    try:
        import fsspec

        return fsspec.core.url_to_fs(f"{scheme}://{host}/", **options)[0]
    except ImportError as error:
        fix = 'pip install "mapducer[s3]"' if scheme == "s3" else f"install fsspec and its package for them ({error})"
        raise UsageError(f"{scheme}:// URLs need a library that is not installed: {fix}") from None
    except Exception as error:
        raise UsageError(f"cannot use {scheme}:// URLs: {error}") from None


def retried(doing: str, action: Callable[[], T]) -> T:
    """Run a request that is safe to repeat, again after a transient error.

    `doing` completes "cannot ...". FileNotFoundError passes through, and other failures become one plain error.
    """
    attempt = 1
    while True:
        try:
            return action()
        except (MapducerError, FileNotFoundError):
            raise
        except Exception as error:
            if not _is_transient(error):
                raise UsageError(f"cannot {doing}: {error or type(error).__name__}") from None
            if attempt == _ATTEMPTS:
                raise MapducerError(f"cannot {doing}, after {attempt} attempts: {error}") from None
        time.sleep(0.1 * 2**attempt)
        attempt += 1


def _is_transient(error: Exception) -> bool:
    if isinstance(error, OSError):
        return not isinstance(error, _LASTING) and error.errno not in (errno.EINVAL, errno.EROFS, errno.ENOSPC)
    return any(re.search("Timeout|Connection|Payload|Incomplete|Disconnected", c.__name__) for c in type(error).__mro__)
