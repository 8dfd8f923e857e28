"""The plain sequential program that jobs are compared with, and small helpers for their files."""

import os
import random
from pathlib import Path


def words(path, handle):
    for line in handle:
        for word in line.split():
            yield word, "1"


def add(word, counts):
    return str(sum(map(int, counts)))


def lines_of(path, handle):
    return ((line, 1) for line in handle)


def listed(key, values):
    return list(values)


def expected(mapfunc, reducefunc, folder="in", form="%s %s"):
    groups = {}
    for path in sorted(str(path) for path in Path(folder).rglob("*") if path.is_file()):
        with open(path, encoding="utf-8") as handle:
            for key, value in mapfunc(path, handle):
                groups.setdefault(key, []).append(value)
    return sorted(form % (key, reducefunc(key, values)) for key, values in groups.items())


def parts(folder="out"):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


def output(folder="out"):
    return sorted(line for part in parts(folder).values() for line in part.decode().split("\n")[:-1])


def write_files(contents, folder="in"):
    """`contents` maps names to text or bytes; a number makes that many files, each holding its number."""
    if isinstance(contents, int):
        contents = {f"{number:06}": str(number) for number in range(contents)}
    for name, content in contents.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def write_prose(files=6, lines=300, folder="in"):
    draw = random.Random(files)
    vocabulary = ["".join(draw.choices("abcdeéß語", k=draw.randint(1, 12))) for _ in range(2000)]
    weights = [1 / rank for rank in range(1, 2001)]

    def prose():
        return "".join(" ".join(draw.choices(vocabulary, weights, k=8)) + "\n" for _ in range(lines))

    write_files({f"{number:03}.txt": prose() for number in range(files)}, folder)


def leftovers():
    """What a finished job must not leave: scratch, and staging beside the output."""
    return [*os.listdir("scratch"), *map(str, Path().glob(".mapducer*"))]


def note(name, text=""):
    """Record that something happened, from any process."""
    with open(name, "a") as file:
        file.write(f"{text}\n")


def notes(name):
    return Path(name).read_text().splitlines() if os.path.exists(name) else []
