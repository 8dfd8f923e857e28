import signal

import pytest
from hypothesis import HealthCheck, settings
from launchers import WHEELS, Launcher

from mapducer import Context

pytest_plugins = ["flow_fixtures", "s3_server"]
OTHER_MPI = [pytest.param(name, marks=pytest.mark.slow) for name in WHEELS]

# A shell ignores INT for what it runs in the background, and the jobs that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works, and spills, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("SLURM_TMPDIR", str(tmp_path / "scratch"))


@pytest.fixture(params=["kids", "mpich", "openmpi", *OTHER_MPI])
def launcher(request, tmp_path):
    return Launcher.named(request.param, tmp_path)


@pytest.fixture(params=["mpich", "openmpi", *OTHER_MPI])
def mpi(request, tmp_path):
    return Launcher.named(request.param, tmp_path)


@pytest.fixture(params=["kids", "mpich"])
def either(request, tmp_path):
    """For behaviour that does not depend on which MPI it is."""
    return Launcher.named(request.param, tmp_path)


@pytest.fixture
def kids(tmp_path):
    return Launcher.named("kids", tmp_path)


@pytest.fixture
def mpich(tmp_path):
    return Launcher.named("mpich", tmp_path)


@pytest.fixture(scope="module")
def sc():
    with Context(3, memory="1m") as context:
        yield context


@pytest.fixture
def solo():
    with Context(1) as context:
        yield context
