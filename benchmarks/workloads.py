"""The map and reduce functions that every system in a comparison runs."""

import datetime
import math
import time


def words(path, handle):
    for line in handle:
        for word in line.split():
            yield word, "1"


def add(word, counts):
    return str(sum(map(int, counts)))


def events(path, handle):
    for line in handle:
        user, moment, _ = line.split("\t")
        yield user, moment


def span(user, moments):
    moments = sorted(map(int, moments))
    return f"{len(moments)} {moments[-1] - moments[0]}"


def ten_keys(path, handle):
    for line in handle:
        user, moment, _ = line.split("\t")
        yield user[-1], moment


def unique_keys(path, handle):
    for line in handle:
        user, moment, page = line.split("\t")
        yield user + moment, page[6:-1]


def hot_key(path, handle):
    for line in handle:
        user, moment, _ = line.split("\t")
        yield user if user[-1] == "0" else "anonymous", moment


def int_keys(path, handle):
    for line in handle:
        user, moment, _ = line.split("\t")
        yield int(user[1:]), int(moment)


def tuple_keys(path, handle):
    for line in handle:
        user, moment, page = line.split("\t")
        yield (page, int(user[-3:])), moment


def long_keys(path, handle):
    for line in handle:
        user, moment, _ = line.split("\t")
        yield user.rjust(200, "/"), moment


def dict_values(path, handle):
    for line in handle:
        user, moment, page = line.split("\t")
        yield user, {"time": int(moment), "page": page}


def last_page(user, visits):
    return max((visit["time"], visit["page"]) for visit in visits)[1].strip()


def numpy_values(path, handle):
    from numpy import array

    for line in handle:
        user, moment, page = line.split("\t")
        yield user, array((1, int(moment), len(page)))


def add_arrays(user, arrays):
    return sum(arrays[1:], arrays[0]).tolist()


def big_values(path, handle):
    while text := handle.read(100_000):
        yield text[:12].strip().partition("\n")[0], text


def vocabulary(key, texts):
    return len({word for text in texts for word in text.split()})


def float_values(path, handle):
    for line in handle:
        user, moment, _ = line.split("\t")
        yield user[:6], int(moment) / 3600


def deviation(user, hours):
    mean = math.fsum(hours) / len(hours)
    return round(math.sqrt(math.fsum((hour - mean) ** 2 for hour in hours) / len(hours)), 6)


def date_keys(path, handle):
    for line in handle:
        user, moment, page = line.split("\t")
        yield (datetime.date.fromordinal(719_163 + int(moment) // 86_400), page[:-1]), user


def count_distinct(key, users):
    return len(set(users))


def tuple_values(path, handle):
    for line in handle:
        user, moment, page = line.split("\t")
        yield user, (int(moment), page[:-1], len(page) / 2)


def first_and_last(user, visits):
    return f"{min(visits)[1]} {max(visits)[1]}"


def optional_values(path, handle):
    for line in handle:
        user, moment, page = line.split("\t")
        yield user, None if page[-2] == "0" else int(moment)


def latest(user, moments):
    return max((moment for moment in moments if moment is not None), default=None)


def list_values(path, handle):
    for line in handle:
        if words := line.split():
            yield words[0], words[1:]


def longest_phrase(word, phrases):
    return max(sum(map(len, phrase)) for phrase in phrases)


def counted_words(path, handle):
    from mapducer import counter

    lines = counter("lines")
    for count, line in enumerate(handle, 1):
        if count % 100 == 0:
            lines.add(100)
        for word in line.split():
            yield word, "1"


def event_columns(path, handle):
    from pyarrow import csv

    from mapducer import Batch

    read = csv.ReadOptions(column_names=["user", "time", "page"], use_threads=False)
    convert = csv.ConvertOptions(include_columns=["user", "time"])
    table = csv.read_csv(handle, read, csv.ParseOptions(delimiter="\t"), convert)
    yield Batch(table["user"], table["time"])


def uneven(path, handle):
    """The first eight files that the scatter gives to rank 0 of 2 take ten times as long."""
    number, until = int(handle.read()), time.process_time()
    until += 1.0 if number % 2 == 0 and number < 16 else 0.1
    while time.process_time() < until:
        pass
    yield number, "1"
