"""The status with which the script is ending, which Python does not tell an exit handler."""

import dis
import sys
import threading
from functools import wraps
from types import FrameType
from typing import Any, NoReturn

_script: FrameType | None = None
_exit: tuple[int, int] | None = None  # the script's instruction at the last `sys.exit`, and its status


def watch() -> None:
    """Keep the outermost frame, whose last instruction will show whether it returned, and note each `sys.exit`."""
    global _script
    if _script:
        return
    _script = sys._current_frames().get(threading.main_thread().ident or 0)
    while _script and _script.f_back:
        _script = _script.f_back
    usual_exit = sys.exit

    @wraps(usual_exit)
    def exit(status: Any = None, /) -> NoReturn:
        global _exit
        if _script and threading.current_thread() is threading.main_thread():
            _exit = _script.f_lasti, status if isinstance(status, int) else int(status is not None)
        usual_exit(status)

    sys.exit = exit


def status() -> int | None:
    """For an exit handler. None if the script raised SystemExit itself, whose status cannot be seen."""
    if hasattr(sys, "ps1") or not _script or dis.opname[_script.f_code.co_code[_script.f_lasti]].startswith("RETURN"):
        return 0
    asked = _exit[1] if _exit and _exit[0] == _script.f_lasti else None
    return (asked or 1) if hasattr(sys, "last_value") else asked
