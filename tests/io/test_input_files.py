import bz2
import gzip
import lzma
import os
import resource
from pathlib import Path

import pytest
from sequential import add, expected, lines_of, listed, output, parts, words, write_files, write_prose
from xopen import xopen

from mapducer import MapducerError, mapducer


def read_lines(inputs="in", **options):
    """Every line that mapfunc sees, in input order."""
    seen = []
    mapducer(lambda path, handle: seen.append((path, list(handle))) or [], listed, inputs, "out", 1, **options)
    return [line for _, lines in sorted(seen, key=lambda file: file[0]) for line in lines]


@pytest.mark.parametrize("content", ["é a\r\nb\r\n", "\ufeffé a\nb\n", "é a\nb", "\ufeffé a\r\nb"])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_file_as_people_save_it(content, suffix):
    write_files({f"café menu/ü ber.txt{suffix}": gzip.compress(content.encode()) if suffix else content})
    assert [line.rstrip("\n") for line in read_lines()] == ["é a", "b"]


def test_the_c_locale(either):
    write_files({"é.txt": "é é"})
    env = {"LC_ALL": "C", "LANG": "C"}
    either.returned(2, lambda: mapducer(words, add, "in", "out", either.numkids(2)), env=env)
    assert output() == ["é 2"]


def test_only_newlines_end_a_line():
    write_files({"a": "a\u2028b\u2029c\x85d\fe\n"})
    assert read_lines() == ["a\u2028b\u2029c\x85d\fe\n"]


@pytest.mark.parametrize("split", range(1, 32))
def test_every_split_size_gives_each_line_once(split):
    write_files({"a": "\ufeffé\r\n\n\ufefflong long…\nlast"})
    mapducer(lambda path, handle: ((0, line) for line in handle), listed, "in", "out", 1, split=split)
    assert output() == [f"0 {['é' + chr(10), chr(10), chr(0xFEFF) + 'long long…' + chr(10), 'last']}"]


def test_split_leaves_whole_what_cannot_be_cut():
    write_files({"a": "one\ntwo\n".encode("utf-16"), "b.gz": gzip.compress("three\nfour\n".encode("utf-16"))})
    assert read_lines(split=3, encoding="utf-16") == ["one\n", "two\n", "three\n", "four\n"]


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compressed_files_whole_joined_and_cut_short(suffix):
    with xopen(f"one.{suffix}", "w", threads=0) as file:
        file.write("".join(f"{number}\n" for number in range(5000)))
    member = Path(f"one.{suffix}").read_bytes()
    write_files({f"a.{suffix}": member * 2})
    assert read_lines() == [f"{number}\n" for number in range(5000)] * 2
    for spoilt in (member[:-20], member + member[:-20], member + b"?" + member[1:]):
        write_files({f"a.{suffix}": spoilt})
        with pytest.raises(MapducerError, match=rf"in/a.{suffix}.*damaged or cut short"):
            read_lines(overwrite=True)


def test_xz_streams_may_be_padded():
    write_files({"a.xz": (lzma.compress(b"line\n") + bytes(100_000)) * 2})
    assert read_lines() == ["line\n"] * 2


def test_a_pattern_passes_over_marker_folders_unless_it_names_them():
    write_files({"day/a": "done\n", "day/_temporary/0/a": "half\n"})
    assert read_lines("in/**/a") == ["done\n"]
    assert read_lines("in/day/_temporary/*/a", overwrite=True) == ["half\n"]


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_is_named_as_the_cause(encoding):
    text = "café\n" if encoding == "latin-1" else "cafe\n"
    write_files({"a.txt": text.encode(encoding)})
    with pytest.raises(MapducerError, match=r"in/a.txt.*encoding option") as error:
        read_lines()
    assert "Traceback" not in str(error.value)
    assert read_lines(encoding=encoding) == [text]


def test_no_encoding_gives_bytes():
    write_files({"a": b"\xef\xbb\xbf\xff\r\n", "b.bz2": bz2.compress(b"\xfe"), "c.xz": lzma.compress(b"\xfd")})
    assert read_lines(encoding=None) == [b"\xef\xbb\xbf\xff\r\n", b"\xfe", b"\xfd"]


def test_hidden_files_and_markers_are_skipped_and_counted():
    write_files({".hidden": "no", ".git/x": "no", "_SUCCESS": "no", "_notes.txt": "a", "empty": "", "sub/deep/b": "b"})
    write_files({"c": "c", "more/d": "d"}, "elsewhere")
    Path("in/link").symlink_to("../elsewhere/c")
    Path("in/folder").symlink_to("../elsewhere/more")
    Path("in/sub/loop").symlink_to("..")
    report = mapducer(words, add, Path("in"), Path("out"), 1)
    assert output() == ["a 1", "b 1", "c 1", "d 1"]
    assert (report.files_in, report.files_skipped) == (5, 3)


def test_files_globs_and_lists_read_each_file_once():
    write_files({"a.txt": "a", "b.log": "b", "[x].txt": "x", "sub/c.txt": "c"})
    assert read_lines(["in/**/*.txt", Path("in/a.txt"), "./in/[x].txt"]) == ["x", "a", "c"]


@pytest.mark.parametrize(
    ("inputs", "message"), [("gone", "'gone' does not exist"), ("in/*.csv", "matches nothing"), ([], "no input")]
)
def test_missing_input_is_an_error(inputs, message):
    write_files(1)
    with pytest.raises(MapducerError, match=message):
        read_lines(inputs)
    assert not os.path.exists("out")


def test_a_broken_link_or_a_pipe_is_an_error():
    write_files(1)
    Path("in/link").symlink_to("gone")
    with pytest.raises(MapducerError, match="cannot read the input 'in/link'"):
        read_lines()
    os.unlink("in/link")
    os.mkfifo("in/pipe")
    with pytest.raises(MapducerError, match="'in/pipe' is a pipe"):
        read_lines()


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: (os.unlink(path), os.mkdir(path))])
def test_a_file_that_vanishes_or_cannot_be_read_is_an_error(spoil):
    write_files({"a": "first and biggest", "b": "b"})
    with pytest.raises(MapducerError, match=r"file 'in/b'.*cannot read"):
        mapducer(lambda path, handle: [(0, spoil("in/b"))], listed, "in", "out", 1)
    assert not os.path.exists("out")


def test_more_ranks_than_files_and_a_silent_mapper(launcher):
    write_files(2)
    launcher.returned(5, lambda: mapducer(lambda path, handle: [], listed, "in", "out", launcher.numkids(5)))
    assert parts() == {f"part-0000{rank}": b"" for rank in range(5)}


@pytest.mark.parametrize("count", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_many_small_files_under_a_low_descriptor_limit(either, count):
    def job():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        mapducer(lambda path, handle: [(0, handle.read())], listed, "in", "out", either.numkids(2))

    write_files(count)
    either.returned(2, job)
    assert output() == [f"0 {[str(number) for number in range(count)]}"]


def test_split_files_give_the_whole_files_result(either):
    write_prose()
    either.returned(3, lambda: mapducer(lines_of, listed, "in", "out", either.numkids(3), "%r %s", split="1k"))
    assert output() == expected(lines_of, listed, form="%r %s")
