"""Running a PySpark script as `__main__`."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from mapducer.api.dataset.spark import conf, on_path, on_ranks
from mapducer.base import environment
from mapducer.base.errors import UsageError
from mapducer.cluster.teams import team_for_driver


def spark_submit(
    script: str, arguments: Sequence[str], settings: Mapping[str, str], properties: str | None, options: dict[str, Any]
) -> None:
    """`settings` are Spark's, on top of those in the file `properties`. `options` are for each `Context`."""
    if not (environment.variable("PYTHONHASHSEED") or "").isdigit():
        # Spark fixes the seed too. It decides which partition a string is in, and only a new process can take it.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})
    team_for_driver()  # as in Spark, even the script's first lines run only once
    if script.endswith((".jar", ".R")):
        raise UsageError(f"only Python scripts run here, and not {script!r}")
    conf.submitted.update(conf.read_properties(properties) if properties else {}, **settings)
    conf.job_options.update(options)
    sys.argv[:] = script, *arguments
    sys.path.insert(0, os.path.dirname(on_path.__file__))
    context = import_module("pyspark").SparkContext
    for path in filter(None, conf.submitted.get("spark.submit.pyFiles", "").split(",")):
        context.addPyFile(path)
    for path in filter(None, conf.submitted.get("spark.files", "").split(",")):
        on_ranks.add_file(path)
    _run_as_main(script)


def _run_as_main(script: str) -> None:
    """Unlike `runpy`, this leaves the module in place, for the script's threads and exit handlers."""
    path = os.path.abspath(script)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read the script {script!r}: {error.strerror}") from None
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = path
    sys.path.insert(0, os.path.dirname(path))
    exec(compile(source, path, "exec"), vars(module))
