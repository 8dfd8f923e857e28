"""The code in the README and the docs runs as it is written."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from launchers import ROOT, Run, program
from sequential import output
from servers import free_port

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SETUP = ("examples/quickstart", "tests/run")  # these install packages, so slow tests run them in a copy


def run_page(name, launcher, **replacements):
    """Python blocks are saved under the name that the text gives, or else run. Bash blocks run in one shell."""
    shutil.copytree(ROOT / "examples", "examples")
    shutil.copytree(ROOT / "jobs", "jobs")
    text, script = (ROOT / name).read_text(), ["set -euo pipefail"]
    for old, new in replacements.items():
        text = text.replace(old, new)
        for path in Path("examples/flows").glob("*.json"):
            path.write_text(path.read_text().replace(old, new))
    for at, (before, language, code) in enumerate(re.findall(r"(?s)(.*?)```(\w+)\n(.*?)```", text)):
        if language == "python":
            saved = re.findall(r"Save this as `(.+?)`", before)
            Path(*saved or [f"block{at}.py"]).write_text(code)
            script += [] if saved else [f"python block{at}.py"]
        elif language == "bash" and not code.startswith(SETUP):
            script.append(code)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return Run(["bash", "-c", "\n".join(script)], env=launcher.environment(), text=True, **pipes).succeed().out


def test_readme(mpich):
    run_page("README.md", mpich)
    assert "the 19" in output("counts")


def test_tutorial(mpich):
    out = run_page("docs/tutorial.md", mpich)
    assert "\n3 the\n" in out
    assert out.count("['and', 'are', 'of', 'the', 'with']") == 1
    assert "19 the\t\n" in out
    assert "words with punctuation" in Path("letters.html").read_text()


def test_the_doors_pages(kids):
    for page, printed in [
        ("mapducer", ""),
        ("batches", "('Harbour Stores, Ltd', (1550, 2))\n"),
        ("streaming", ""),
        ("datasets", "[('the', 19), ('and', 9), ('a', 6)]\n"),
    ]:
        assert run_page(f"docs/{page}.md", kids) == printed
        for folder in ("examples", "jobs"):
            shutil.rmtree(folder)
    assert output("spent") == ["1 1550", "2 480", "3 995"]
    assert output("users") == ["u08\t1", "u17\t4", "u42\t3"]


def test_first_flow(mpich):
    program("mariadbd"), program("redis-server")
    ports = {"3307": str(free_port()), "6380": str(free_port())}
    assert run_page("docs/first-flow.md", mpich, **ports).count("validate pass") == 4


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def clone():
    subprocess.run([program("git"), "clone", "-q", ROOT, "clone"], check=True, timeout=60)
    return Path("clone").absolute()


@pytest.mark.slow
def test_quickstart_twice_in_a_fresh_clone(clone):
    for _ in range(2):
        assert subprocess.check_output([clone / SETUP[0]], text=True, timeout=600).startswith("the 19\nand 9\n")


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_counts_words(clone, route):
    def run(*command):
        subprocess.run(command, check=True, timeout=600)

    run(sys.executable, "-m", "venv", "fresh")
    wanted = [f"git+file://{clone}", "mpich"]
    if route == "wheel":
        run("fresh/bin/pip", "wheel", "-q", "--no-deps", clone)
        wanted = [f"{next(Path().glob('*.whl'))}[mpich]"]
    run("fresh/bin/pip", "install", "-q", *wanted)
    shutil.rmtree(clone)
    shutil.copy(ROOT / "jobs/wordcount.py", ".")
    run("fresh/bin/mpiexec", "-n", "2", "fresh/bin/python", "wordcount.py", ROOT / "examples/sample", "out")
    run("fresh/bin/python", "wordcount.py", ROOT / "examples/sample", "alone")
    assert "the 19" in set(output()) & set(output("alone"))
