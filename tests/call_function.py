"""The script that `Launcher.call` starts."""

import os
import pickle
from pathlib import Path

import cloudpickle

import mapducer  # noqa: F401  (as in any job script, before the first call)

if __name__ == "__main__":
    result = pickle.loads(Path("function").read_bytes())()
    Path(f"returned-{os.getpid()}").write_bytes(cloudpickle.dumps(result))
