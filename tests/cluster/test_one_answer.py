"""A script gives the sequential program's answer, whatever the launcher and the door."""

import functools
import pickle
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from launchers import WHEELS, Launcher

SCRIPT = Path(__file__).with_name("ordinary_script.py")
ROWS = re.findall(r"@row\ndef (\w+)", SCRIPT.read_text())
DOORS = ["function", "context"]
LAUNCHES = ["one", "kids", "mpich", *(pytest.param(name, marks=pytest.mark.slow) for name in ("openmpi", *WHEELS))]

pytestmark = pytest.mark.xdist_group("one answer")


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    @functools.cache
    def launch(name, door):
        folder = tmp_path_factory.mktemp(door)
        (folder / "in").mkdir()
        for task in range(8):
            (folder / "in" / str(task)).write_text(str(task))
        (folder / "elsewhere").mkdir()
        (folder / "elsewhere" / "here").write_text("found")
        launcher = Launcher.named(name, folder)
        numkids = 1 if name == "one" else launcher.numkids(2) or 0
        try:
            launcher.script(2, SCRIPT.read_text(), numkids, door).succeed()
        except (AssertionError, subprocess.TimeoutExpired) as error:  # kept too, so that no row launches it again
            return defaultdict(error.__repr__)
        return pickle.loads((folder / "answers").read_bytes())

    return launch


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("launch", LAUNCHES)
def test_the_sequential_answer(answers, launch, door, row):
    expected, found = answers("one", "plain")[row], answers(launch, door)[row]
    assert not isinstance(expected, str), expected
    assert not isinstance(found, str), found
    assert found == expected
