"""Ray on this machine alone."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def started(cores=2):
    with tempfile.TemporaryDirectory() as home:
        # Without this file Ray asks the clouds' metadata addresses where it is, even with usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", DO_NOT_TRACK="true")
        import ray

        ray.init(
            address="local",
            num_cpus=cores,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            logging_level="ERROR",
        )
        try:
            yield ray
        finally:
            ray.shutdown()
