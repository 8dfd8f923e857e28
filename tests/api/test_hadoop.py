import bz2
import gzip
import json
import os
import re
import shlex
import shutil
import sys
from collections import Counter
from decimal import Decimal
from functools import cmp_to_key
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from launchers import MAPDUCER
from sequential import add, expected, leftovers, notes, words, write_files, write_prose

from mapducer.api.streaming.hadoop.codec import KeyedLines
from mapducer.api.streaming.hadoop.layout import KeyEnd, Layout, key_specs
from mapducer.cli.main import main
from mapducer.storage.pairs import Pairs

LIB = "org.apache.hadoop.mapred.lib"
BY_FIELDS = f"-partitioner {LIB}.KeyFieldBasedPartitioner"
COMPARATOR = f"-D mapreduce.job.output.key.comparator.class={LIB}.KeyFieldBasedComparator"
SUM = r"""awk -F'\t' 'NR > 1 && $1 != k {print k "\t" n; n = 0} {k = $1; n += $2} END {if (NR) print k "\t" n}'"""


def written(folder="out"):
    return [path.read_bytes() for path in sorted(Path(folder).glob("part-*"))]


@pytest.fixture
def hadoop(monkeypatch):
    """Runs a command line in this process, and gives its parts as text."""

    def run(line, text=None, folder="in"):
        if text is not None:
            write_files({"a": text})
        shutil.rmtree("out", ignore_errors=True)
        argv = ["mapducer", "hadoop", "-input", folder, "-output", "out", "-n", "1", *shlex.split(line)]
        monkeypatch.setattr(sys, "argv", argv)
        main()
        return [part.decode("latin-1") for part in written()]

    return run


def test_word_count_with_shipped_scripts(either):
    write_prose()
    mapper = "#!/bin/sh\nawk '{for (i = 1; i <= NF; i++) print $i \"\\t1\"}'; echo reporter:counter:my,maps,1 >&2\n"
    write_files({"mapper.sh": mapper, "sum.sh": SUM}, "scripts")
    line = "-D mapred.reduce.tasks=3 -files scripts/mapper.sh,scripts/sum.sh -input in -output out --report report.json"
    line += " -mapper mapper.sh -combiner 'sh sum.sh' -reducer ./sum.sh"
    either.start(2, *MAPDUCER, "hadoop", *shlex.split(line)).succeed()
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000", "part-00001", "part-00002"]
    assert sorted(b"".join(written()).decode().splitlines()) == expected(words, add, form="%s\t%s")
    assert json.loads(Path("report.json").read_text())["counters"] == {"my/maps": len(os.listdir("in"))}
    assert not os.access("scripts/mapper.sh", os.X_OK)
    assert not leftovers()


@pytest.mark.parametrize("reducer", ["", "-reducer cat", f"-reducer {LIB}.IdentityReducer"])
def test_one_reducer_gets_lines_by_key_and_a_bare_key_gets_a_tab(hadoop, reducer):
    text = b"\xef\xbb\xbfb\t1\r\na b\ra\x01\t2\n\na\t3\t4\n\xff\x00"
    assert hadoop(f"-mapper cat {reducer}", text) == ["\t\na\t3\t4\na\x01\t2\na b\t\nb\t1\n\xff\x00\t\n"]


@pytest.mark.parametrize("none", ["-numReduceTasks 0", "-reducer NONE", "-jobconf mapreduce.job.reduces=0 -reducer wc"])
def test_with_no_reducer_each_mapper_writes_a_part_biggest_first(hadoop, none):
    write_files({"a": "z\n", "b.gz": gzip.compress(b"y\t1\nx\n"), "c": "", "_hidden": "no\n", ".hidden": "no\n"})
    assert hadoop(f"-mapper cat {none}") == ["y\t1\nx\t\n", "z\t\n", ""]


def test_a_reducer_with_no_records_writes_nothing(hadoop):
    assert hadoop("-mapper cat -reducer 'wc -l' -numReduceTasks 2", "a\n") == ["1\t\n", ""]


def test_the_report_counts_every_repeat_of_a_line(hadoop):
    assert hadoop("-mapper cat -reducer 'wc -l' --report report.json", "a\nb\n" * 50) == ["100\t\n"]
    assert json.loads(Path("report.json").read_text())["records_in"] == 100


def test_inputs_may_repeat_and_have_commas(hadoop):
    write_files({"a": "a\n", "b": "b\n", "_c": "c\n"})
    assert hadoop("-input in/a in/_c -mapper cat", folder="in/a,in/b") == ["a\t\na\t\nb\t\nc\t\n"]


def test_big_files_are_split_at_line_ends(hadoop):
    lines = [f"{at:03}\t\n" for at in range(100)]
    parts = hadoop("-mapper cat -reducer NONE -D mapred.map.tasks=4", "".join(lines))
    assert parts == ["".join(lines[at : at + 25]) for at in range(0, 100, 25)]
    assert len(hadoop("-mapper cat -reducer NONE -D mapred.map.tasks=4 -D mapred.min.split.size=250")) == 2


def test_the_environment(hadoop):
    write_files({"a": "xx\n", "b": "y\n"})
    names = "mapreduce_map_input_file map_input_length mapred_task_partition mapreduce_task_ismap my_own_n V"
    line = f"-mapper 'printenv {names} mapred_reduce_tasks' -reducer NONE -Dmy.own-n=1 -cmdenv V=a=b"
    assert [part.split() for part in hadoop(line)] == [
        [f"file:{os.getcwd()}/in/{name}", size, number, "true", "1", "a=b", "0"]
        for name, size, number in ("a30", "b21")
    ]


def test_commands_are_split_at_spaces_and_quotes_with_no_shell(hadoop):
    mapper = r"""printf %s\n $HOME * a|b 'c "d' "e"f"""
    assert hadoop(f"-reducer NONE -mapper {shlex.quote(mapper)}", "") == ['$HOME\t\n*\t\na|b\t\nc "d\t\ne\t\nf\t\n']


def test_each_task_has_its_own_folder_with_files_and_archives(hadoop):
    write_files({"table": "1\n", "other": "2\n", "packed/inner": "3\n"}, "far")
    write_files({"near": "4\n", "map.sh": "cat link other tgz/inner packed.zip/inner near >> mine; cat mine"}, ".")
    for kind in ("gztar", "zip"):
        shutil.make_archive("far/packed", kind, "far/packed")
    write_files({"a": "", "b": ""})
    line = "-cacheFile far/table#link -file far/other -archives far/packed.tar.gz#tgz -cacheArchive far/packed.zip"
    assert hadoop(f"{line} -mapper 'sh map.sh' -reducer NONE") == ["1\t\n2\t\n3\t\n3\t\n4\t\n"] * 2


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2", "a::b,c\t\nb.a\tc\n"),
        ("-D stream.map.output.field.separator=:: -D stream.reduce.input.field.separator=;; -reducer cat", None),
        ("-D stream.reduce.output.field.separator=. -D stream.num.reduce.output.key.fields=2 -reducer cat", 2),
        ("-D mapred.textoutputformat.separator=, -D stream.map.output.field.separator=.", "a::b,c,\nb,a.c\n"),
        ("-D mapreduce.output.textoutputformat.separator= -reducer cat", "a::b,c\nb.a.c\n"),
        ("-D stream.map.output.field.separator=. -reducer NONE", "b\ta.c\na::b,c\t\n"),
    ],
)
def test_separators(hadoop, options, wanted):
    wanted = {None: "a;;b,c\t\nb.a.c;;\t\n", 2: "a::b,c\t\t\nb.a\tc\t\n"}.get(wanted, wanted)
    assert hadoop(f"-mapper cat {options}", "b.a.c\na::b,c\n") == [wanted]


def test_key_value_input_and_the_identity_mapper(hadoop):
    keyed = "-inputformat org.apache.hadoop.mapred.KeyValueTextInputFormat -D key.value.separator.in.input.line=,"
    assert hadoop(f"{keyed} -mapper {LIB}.IdentityMapper", "b,1,2\na\n") == ["a\t\nb\t1,2\n"]
    assert hadoop(f"{keyed} -D stream.map.input.field.separator=: -mapper cat") == ["a:\t\nb:1,2\t\n"]
    assert hadoop("-reducer cat") == ["a\t\nb,1,2\t\n"]


@pytest.mark.parametrize(
    "options",
    [
        f"{COMPARATOR} -D mapreduce.partition.keycomparator.options='-k1,1 -k2,2nr'"
        " -D mapreduce.partition.keypartitioner.options=-k1,1 -D mapreduce.map.output.key.field.separator=.",
        f"-jobconf mapred.output.key.comparator.class={LIB}.KeyFieldBasedComparator num.key.fields.for.partition=1"
        " -jobconf mapred.text.key.comparator.options='-k1,1 -k 2,2nr' -jobconf map.output.key.field.separator=.",
    ],
)
def test_a_numeric_secondary_sort(hadoop, options):
    line = "-D stream.map.output.field.separator=. -D stream.num.map.output.key.fields=2 -numReduceTasks 2 -mapper cat"
    parts = hadoop(f"{line} {BY_FIELDS} {options}", "a.9.x\nb.2.y\na.10.z\nc.1\nb.-3\na.-1\n")
    assert parts == ["b.2\ty\nb.-3\t\n", "a.10\tz\na.9\tx\na.-1\t\nc.1\t\n"]


def stretch(key, spec):
    """What one -k chooses of a key with commas, or None."""
    fields = key.split(b",")
    starts = [sum(len(field) + 1 for field in fields[:at]) for at in range(len(fields))]
    if spec.first_field > len(fields) or (start := starts[spec.first_field - 1] + spec.first_char - 1) >= len(key):
        return None
    if not 0 < spec.last_field <= len(fields):
        return key[start:]
    return key[start : starts[spec.last_field - 1] + (spec.last_char or len(fields[spec.last_field - 1]))]


def number(text):
    sign, whole, fraction = re.match(rb"(-?)(\d*)(?:\.(\d*))?", text).groups(b"")
    return Decimal((sign + b"0" + whole + b"." + fraction).decode())


def java_hash(units, start=0):
    for unit in units:
        start = (start * 31 + unit) % 2**32
    return start


def signed(text):
    return memoryview(text).cast("b")


KEYS = st.lists(st.text("0019-..,,,a\0\x01é😀", max_size=9).map(str.encode), min_size=1, max_size=30, unique=True)
SPECS = st.lists(st.from_regex(r"-k[1-3](\.[12])?(,[1-3](\.[02])?)?n?r?|-n|-r", fullmatch=True), max_size=3).map(
    " ".join
)


@given(KEYS, SPECS, st.sampled_from([1, 1, 200]))
def test_the_comparator_matches_a_plain_one(keys, options, copies):
    specs = key_specs("options", options)

    def compare(left, right):
        for spec in specs:
            one, other = (
                (0,) if (text := stretch(key, spec)) is None else (1, number(text) if spec.numeric else text)
                for key in (left, right)
            )
            if one != other:
                return -1 if (one < other) != spec.reverse else 1
        return (left > right) - (left < right)

    codec = KeyedLines(1, Layout(KeyEnd(), KeyEnd(), b",", None, specs, b"\t"))
    runs = [keys * copies, [b"1" * 13, b"-" + b"9" * 30], [b"7", b"10", b"1,5", b"1,50"], keys[:1]]
    records = Pairs.concat(codec.parse(b"".join(key + b"\t1,2\n" for key in run)) for run in runs)
    in_order = sorted(range(len(records)), key=records.keys.to_pylist().__getitem__)
    times = Counter(key for run in runs for key in run)
    wanted = b"".join((key + b"\t1,2\n") * times[key] for key in sorted(times, key=cmp_to_key(compare)))
    assert b"".join(codec.text(records.take(in_order))) == wanted


@given(KEYS, st.none() | SPECS, st.sampled_from([2, 7, 1000]))
def test_the_partitioners_match_plain_ones(keys, options, reducers):
    specs = None if options is None else key_specs("options", options)

    def hashed(key):
        if specs:
            return java_hash(signed(b"".join(stretch(key, spec) or b"" for spec in specs)))
        return (
            java_hash(signed(key), 1)
            if specs is None
            else java_hash(memoryview(key.decode().encode("utf-16-le")).cast("H"))
        )

    codec = KeyedLines(reducers, Layout(KeyEnd(), KeyEnd(), b",", specs, (), b"\t"))
    parts = codec.parse(b"".join(key + b"\n" for key in keys)).values.to_pylist()
    assert parts == [hashed(key) % 2**31 % reducers for key in keys]


def test_aggregate(hadoop):
    values = {
        "LongValueSum:sum": ("1 -5 30", "26"),
        "LongValueMax:max": ("9 10", "10"),
        "longvaluemin:min": ("9 10", "9"),
        "DoubleValueSum:a:b": ("0.5 2", "2.5"),
        "DoubleValueSum:big": ("1e7 5000000", "1.5E7"),
        "DoubleValueSum:small": ("0.0001", "1.0E-4"),
        "StringValueMax:last": ("9 10", "9"),
        "StringValueMin:first": ("9 10", "10"),
        "UniqValueCount:kinds": ("a b a", "2"),
        "ValueHistogram:spread": ("a b a a\t1", "2\t1\t3\t3\t2.0\t1.0"),
    }
    text = "".join(f"{key}\t{value}\n" for key, (some, _) in values.items() for value in some.split(" "))
    wanted = "".join(f"{key.partition(':')[2]}\t{values[key][1]}\n" for key in sorted(values))
    assert hadoop("-mapper cat -reducer aggregate", text) == [wanted]


@pytest.mark.parametrize(("codec", "end", "library"), [("Gzip", "gz", gzip), ("BZip2", "bz2", bz2)])
def test_compressed_output(hadoop, codec, end, library):
    options = (
        f"-D mapred.output.compress=true -D mapred.output.compression.codec=org.apache.hadoop.io.compress.{codec}Codec"
    )
    hadoop(f"-mapper cat {options} -numReduceTasks 2", "a\n")
    assert [library.decompress(Path(f"out/part-0000{at}.{end}").read_bytes()) for at in range(2)] == [b"a\t\n", b""]


def test_a_status_may_be_ignored_and_tuning_is(hadoop):
    tuning = "-D mapreduce.map.memory.mb=9 -D mapred.job.name=x -D mapred.compress.map.output=true -jt local -verbose"
    assert hadoop(f"-mapper 'grep b' -D stream.non.zero.exit.is.failure=false {tuning} -io text", "a\n") == [""]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("-D mapreduce.job.output.group.comparator.class=x", "group.comparator.class is not supported"),
        ("-D textinputformat.record.delimiter=x", "delimiter is not supported"),
        ("-D stream.map.input.ignoreKey=false", "ignoreKey is not supported"),
        ("-D mapred.output.compress=true", "DefaultCodec is not supported"),
        ("-D mapred.output.key.comparator.class=my.Own", "my.Own is not supported"),
        (f"{COMPARATOR} -D mapred.text.key.comparator.options=-k1,1g", "'-k1,1g'"),
        (f"-inputformat {LIB}.NLineInputFormat", "NLineInputFormat is not supported"),
        ("-outputformat SequenceFileOutputFormat", "SequenceFileOutputFormat is not supported"),
        (f"-partitioner {LIB}.TotalOrderPartitioner", "TotalOrderPartitioner is not supported"),
        (f"-reducer {LIB}.LongSumReducer", "LongSumReducer is not supported"),
        (f"-mapper {LIB}.IdentityMapper", "use -mapper cat"),
        ("-io typedbytes", "-io is not supported"),
        ("-inputreader StreamXmlRecord", "-inputreader is not supported"),
        ("-conf job.xml", "-conf is not supported"),
        ("-lazyOutput", "-lazyOutput is not supported"),
        ("-file gone.py", "'gone.py', does not exist"),
        ("-numReduceTasks many", "whole number"),
        ("-D nothing", "NAME=VALUE"),
        ("-reducer aggregate", "FUNCTION:name"),
        ("-mapper 'grep b'", "exited with status 1"),
        ("-mapper no-such-program -D stream.non.zero.exit.is.failure=false", "not found"),
    ],
)
def test_refusals_and_failures(hadoop, capsys, options, said):
    with pytest.raises(SystemExit) as stop:
        hadoop(f"-mapper cat {options}", "a\n")
    assert said in capsys.readouterr().err + str(stop.value)
    assert not os.path.exists("out")


def test_a_resume_keeps_the_mappers_of_other_files_and_after_an_edit_to_the_reducer(hadoop):
    write_files({"a": "aaa\n", "b": "bb\n", "c": "c\n"})
    write_files({"map.sh": 'basename "$map_input_file" >> "$LOG"; cat', "reduce.sh": "exit 3"}, "scripts")
    line = "-file scripts/map.sh scripts/reduce.sh -mapper map.sh -reducer reduce.sh --checkpoint kept"
    line += f" -cmdenv LOG={os.getcwd()}/log/mapped"
    os.mkdir("log")
    with pytest.raises(SystemExit):
        hadoop(line)
    os.remove("in/a")
    write_files({"big": "the biggest\n"})
    write_files({"reduce.sh": "cat"}, "scripts")
    assert hadoop(line) == ["bb\t\nc\t\nthe biggest\t\n"]
    assert notes("log/mapped") == ["a", "b", "c", "big"]


def test_an_edit_in_a_shipped_folder_makes_the_checkpoint_stale(hadoop):
    write_files({"map.sh": "echo old"}, "far/code")
    line = "-files far/code -mapper code/map.sh --checkpoint kept -reducer"
    with pytest.raises(SystemExit):
        hadoop(f"{line} false", "a\n")
    write_files({"map.sh": "echo newer"}, "far/code")
    assert hadoop(f"{line} cat") == ["newer\t\n"]


def test_a_script_above_the_jobs_folder(hadoop, monkeypatch):
    write_files({"map.sh": "cat"}, ".")
    os.mkdir("job")
    monkeypatch.chdir("job")
    assert hadoop("-mapper ../map.sh", "a\n") == ["a\t\n"]


def test_max_errors(hadoop):
    write_files({"a": "kept\n", "b": "lost\npoison\n"})
    assert hadoop("""-mapper "awk '/poison/ {exit 3} {print}'" --max-errors 1""") == ["kept\t\n"]
