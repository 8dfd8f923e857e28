"""The benchmarks' inputs. Each is made once, under benchmarks/data or $MAPDUCER_BENCHMARK_DATA."""

import glob
import gzip
import json
import os
import shutil
import sys
from functools import wraps
from pathlib import Path

import numpy as np

HOME = Path(os.environ.get("MAPDUCER_BENCHMARK_DATA") or Path(__file__).parent / "data").absolute()
PROSE = {
    "dict-gcide": "/usr/share/dictd/gcide.dict.dz",
    "dict-wn": "/usr/share/dictd/wn.dict.dz",
    "linux-doc": "/usr/share/doc/linux-doc-*/Documentation/**/*.gz",
    "python3-doc": "/usr/share/doc/python3.*/html/_sources/**/*.txt",
}


def dataset(make):
    @wraps(make)
    def folder(copies=1):
        """With `copies`, a folder that holds that many links to each file."""
        path = HOME / (make.__name__ + f"_x{copies}" * (copies > 1))
        if not path.exists():
            draft = path.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            if copies == 1:
                make(draft)
            for copy in range(copies if copies > 1 else 0):
                for file in files(folder()):
                    os.link(file, draft / f"{copy}-{file.name}")
            draft.rename(path)
        return path

    return folder


def files(folder):
    return sorted(Path(folder).iterdir())


def deal(lines, count, folder):
    for at in range(count):
        (folder / f"{at:05}.txt").write_bytes(
            b"".join(lines[at * len(lines) // count : (at + 1) * len(lines) // count])
        )


def lines_of(folder):
    return [line for file in files(folder) for line in file.read_bytes().splitlines(keepends=True)]


@dataset
def words(folder):
    """Real text, from Debian's dictionaries and manuals."""
    texts = []
    for package, pattern in PROSE.items():
        paths = sorted(glob.glob(pattern, recursive=True)) or sys.exit(f"install Debian's {package} first")
        for path in paths:
            raw = Path(path).read_bytes()
            texts.append((gzip.decompress(raw) if path.endswith("z") else raw).decode(errors="replace"))
    deal([line + b"\n" for line in "".join(texts).replace("\ufeff", "").encode().splitlines()], 32, folder)


@dataset
def tiny(folder):
    deal(lines_of(words())[1000:1100], 4, folder)


@dataset
def cyrillic(folder):
    letters = {ord("a") + at: 0x430 + at for at in range(26)}
    for file in files(words()):
        (folder / file.name).write_bytes(file.read_bytes().decode().translate(letters).encode())


@dataset
def small_files(folder):
    deal(lines_of(words()), 50_000, folder)


@dataset
def huge_file(folder):
    deal(lines_of(words()), 1, folder)


@dataset
def gzipped(folder):
    for file in files(words()):
        (folder / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), 6))


def generated(folder, count, rows, form, *limits):
    """`count` files of lines whose fields are whole numbers, drawn evenly from (low, high)."""
    draw = np.random.default_rng(list(folder.name.encode()))
    for at in range(count):
        fields = [draw.integers(*limit, rows // count).tolist() for limit in limits]
        (folder / f"{at:05}.txt").write_text("".join(map(form.format, *fields)))


EVENT = "u{:07}\t{}\t/page/{}\n"
MOMENTS = (1_700_000_000, 1_730_000_000)


@dataset
def events(folder):
    generated(folder, 16, 8_000_000, EVENT, (0, 2_000_000), MOMENTS, (0, 1000))


@dataset
def few_events(folder):
    generated(folder, 8, 2_000_000, EVENT, (0, 500_000), MOMENTS, (0, 1000))


@dataset
def users(folder):
    (folder / "users.txt").write_text("".join(f"u{user:07}\tregion{user % 50}\n" for user in range(500_000)))


@dataset
def edges(folder):
    generated(folder, 2, 1_000_000, "{} {}\n", (0, 100_000), (0, 100_000))


@dataset
def points(folder):
    generated(folder, 2, 200_000, "{} {} {} {}\n", *[(0, 1000)] * 4)


@dataset
def records(folder):
    """200 MB of 50-byte lines."""
    generated(folder, 8, 4_000_000, "{:015x} {:015x} {:017}\n", (0, 2**60), (0, 2**60), (0, 10**17))


@dataset
def urls(folder):
    """200 MB of lines with long shared prefixes."""
    form = "https://www.example.org/catalogue/department-{}/products/by-serial-number/{}?session={:x}\n"
    generated(folder, 8, 2_060_000, form, (0, 20), (0, 10**6), (0, 2**32))


@dataset
def reads(folder):
    """Reads of 100 bases from one random genome."""
    draw = np.random.default_rng(0)
    genome = "".join(draw.choice(list("ACGT"), 1_000_000))
    for at in range(4):
        starts = draw.integers(len(genome) - 100, size=30_000).tolist()
        (folder / f"{at}.fq").write_text("".join(f"@r\n{genome[s : s + 100]}\n+\n{'I' * 100}\n" for s in starts))


@dataset
def access_logs(folder):
    form = '10.{}.{}.1 - - [{:02}/Mar/2024:10:{:02}:{:02} +0000] "GET /{} HTTP/1.1" 200 512 "-" "Browser/5.0"\n'
    generated(folder, 8, 2_000_000, form, (0, 256), (0, 256), (1, 6), (0, 60), (0, 60), (0, 9999))


@dataset
def documents(folder):
    """Passages of real text. Every tenth comes again with one more word, and every twentieth unchanged."""
    lines = lines_of(words())
    texts = [b"".join(lines[at : at + 40]).decode() for at in range(0, 2_000_000, 40)]
    texts += [text + " again" for text in texts[::10]] + texts[::20]
    deal([json.dumps({"text": text}).encode() + b"\n" for text in texts], 8, folder)
