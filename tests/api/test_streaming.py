import gzip
import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from launchers import MAPDUCER, ROOT, is_running, program, wait_for
from sequential import add, expected, leftovers, notes, output, parts, words, write_files, write_prose

from mapducer import MapducerError, stream

TO_0 = r"LC_ALL=C sed 's/^/0\t/'"
EXAMPLES = ROOT / "examples" / "streaming"


def run(launcher, ranks=2, **options):
    options = {"mappers": 2, "reducers": 2, "output": "out"} | options
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
    return launcher.start(ranks, *MAPDUCER, "stream", *flags)


def c_sort(text):
    return subprocess.run(
        ["sort"], input=text, env=os.environ | {"LC_ALL": "C"}, capture_output=True, check=True
    ).stdout


@pytest.mark.parametrize(("mappers", "reducers"), [(1, 12), (5, 2)])
def test_the_protocol(launcher, mappers, reducers):
    mapper = r'cat; for n in 1 2; do printf "1\tfrom $WORKER_ID of $MAPPERS\t$PMI_RANK$OMPI_COMM_WORLD_RANK\n"; done'
    reducer = 'echo "$WORKER_ID/$REDUCERS"; cat'
    run(launcher, 3, mapper=mapper, reducer=reducer, mappers=mappers, reducers=reducers, memory="16k").succeed()
    wanted = {f"part-{number}": f"{number}/{reducers}\n" for number in range(reducers)}
    wanted["part-1"] += "".join(f"from {number} of {mappers}\t\n" * 2 for number in range(mappers))
    assert {name: part.decode() for name, part in parts().items()} == wanted
    assert not leftovers()


def test_counts_default_to_the_ranks(mpi):
    run(mpi, 3, mapper="echo $MAPPERS $REDUCERS", mappers=None, reducers=None).succeed()
    assert parts() == {f"part-{number}": b"3 3\n" for number in range(3)}


def test_with_no_output_the_parts_go_to_stdout_only_on_success(either):
    done = run(either, mapper="printf $WORKER_ID", mappers=11, output=None).succeed()
    assert done.out == "012345678910"
    assert run(either, mapper="echo early; ((WORKER_ID == 0))", output=None).fail().out == ""
    assert not leftovers()


def test_big_files_are_shared_out_as_whole_lines():
    text = "".join(f"{number} {'x' * (number % 70)}\n" for number in range(100_000)).encode()
    write_files({"big": text})
    stream("cat", None, "in", "out", mappers=3)
    assert b"".join(parts().values()) == text
    assert all(part.endswith(b"\n") for part in parts().values())


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["in/*.{tsv,csv,gone}"], "ab"),
        (["in/{a,{b,zz}}.?sv"], "ab"),
        (["in/[a].tsv", "in/c.gz"], "ac"),
        (["in"], "dabc"),
    ],
)
def test_input_patterns(kids, patterns, names):
    write_files({"a.tsv": "a", "b.csv": "b\n", "c.gz": gzip.compress(b"c"), "$(touch hacked) {x,y}": "d"})
    done = kids.start(1, *MAPDUCER, "stream", "--mappers", 1, "--mapper", "cat", "--input", *patterns).succeed()
    assert done.out == "".join(f"{name}\n" for name in names)
    assert not os.path.exists("hacked")


@pytest.mark.parametrize("role", ["mapper", "reducer"])
@pytest.mark.parametrize(("ending", "said"), [("exit 3", "exited with status 3"), ("kill -9 $$", "killed by SIGKILL")])
def test_a_failing_child_fails_the_job_with_its_stderr(either, role, ending, said):
    commands = {
        "mapper": "true",
        "reducer": "cat",
        role: rf"printf '0\tfine\n0\tcut sh'; echo last words >&2; {ending}",
    }
    failed = run(either, **commands).fail()
    assert re.search(rf"{role} \d .*{said}\nIts stderr ended with:\nlast words\n", failed.err)
    assert not os.path.exists("out")


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("(exit 4) | cat", 4),
        ("cat | (exit 5) | cat; echo later", 5),
        ("( (exit 6) | cat)", 6),
        ("( (exit 6) | cat; echo later) | cat", 6),
        ("f() { (exit 7) | cat; echo later; }; f", 7),
        ("f() { (exit 8); echo later; }; f", 8),
        ("{ (exit 9); echo later; } | cat", 9),
        ("x=$( (exit 3) | cat); echo later", 3),
        ("if (exit 3) | cat; then echo yes; fi", 3),
        ("echo | cat; exit 2", 2),
        ("no-such-program", 127),
        ("if yes | grep -q y; then echo found; else echo missed; fi", None),
        ("yes | head -1 && echo after", None),
        ('x=$(yes | head -1); echo "$x"; (yes | head -1)', None),
        ('echo a | grep b || echo "status $? of ${PIPESTATUS[*]}"', None),
        ('echo "$(false; echo whole)"; seq 3 | while read -r n; do echo "$n"; done', None),
        ("{ while :; do echo y; done; } | head -1", None),
        ("yes | head -1 # comment", None),
        ("yes | head -1; echo 'a \"b\"'", None),
        ("echo | { grep x || [ $? = 1 ]; } | cat", None),
        ("sleep 3600 >/dev/null & echo", None),
    ],
)
def test_any_stage_of_a_pipeline_can_fail_it(command, status):
    if status:
        with pytest.raises(MapducerError, match=f"status {status}"):
            stream(command, output="out", mappers=1)
    else:
        stream(command, output="out", mappers=1)
        assert parts()["part-0"] == subprocess.check_output(["bash", "-c", command.replace("3600", "0")])


def test_status_1_mentions_grep_and_sigpipe_in_the_last_stage_fails():
    with pytest.raises(MapducerError, match=re.escape("{ grep ... || [ $? = 1 ]; }")):
        stream("grep x", output="out", mappers=1)
    with pytest.raises(MapducerError, match="SIGPIPE"):
        stream("true | bash -c 'kill -PIPE $$'", output="out", mappers=1)


def test_awkward_children_do_not_deadlock(either):
    write_files(dict.fromkeys("ab", "line\n" * 1000000))
    mapper = rf"seq 300000 >&2; seq 900000 | {TO_0}; head -1 | {TO_0}"
    done = run(either, input="in", mapper=mapper, reducer="head -2").succeed()
    assert parts() == {"part-0": b"1\n1\n", "part-1": b""}
    assert done.err.count("[mapper 1] ") == 300_000


def test_any_bytes_pass_through_in_byte_order(either):
    files = {
        "a": b"b\x00\nb\n\xff\xfe\nb\tx\nb\x01\r\n\n" + b"z" * 10_000_000 + b"\nno newline",
        "b": b"next file\nb\n",
    }
    write_files(files)
    run(either, input="in", mapper=TO_0, reducer="cat", mappers=1, memory="64k").succeed()
    assert parts()["part-0"] == c_sort(files["a"] + b"\n" + files["b"])


@given(
    st.lists(st.binary(max_size=30) | st.text("ab\0", max_size=12).map(str.encode), max_size=40),
    st.binary(max_size=40),
    st.integers(1, 60),
    st.sampled_from(["1b", "16k", "1m"]),
)
def test_sorting_matches_the_c_locale(pieces, prefix, copies, memory):
    lines = [prefix * (copy % 2) + piece + pieces[copy % len(pieces)] for copy in range(copies) for piece in pieces]
    text = b"".join(line + b"\n" for line in lines)
    write_files({"a": text})
    stream(TO_0, "cat", "in", "out", mappers=1, memory=memory, overwrite=True)
    assert parts() == {"part-0": c_sort(text)}


@pytest.mark.parametrize("line", ["no id", "\tempty", "x\tword", "2\ttoo big", "-1\tbelow", "1", "", "9" * 30 + "\tx"])
def test_a_bad_reducer_id_is_quoted(line):
    write_files({"a": f"0\tfine\n00\tfine\n{line}\n"})
    with pytest.raises(MapducerError, match=re.escape(f"from 0 to 0 and a tab, but got {line!r}")):
        stream("cat", "cat", "in", "out", mappers=1)


def test_a_bad_reducer_id_under_a_launcher(either):
    assert r"'7\tx'" in run(either, mapper=r"printf '7\tx\n'", reducer="cat").fail().err


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_orphan_stays_when_a_rank_is_killed(either, number):
    job = run(either, mapper="echo $PPID >> ranks; cat | bash -c 'echo $$ >> pids; exec sleep 3600' | cat")
    wait_for(lambda: len(notes("pids")) == 2)
    os.kill(int(notes("ranks")[0]), number)
    job.fail()
    wait_for(lambda: not any(is_running(int(pid)) for pid in notes("pids")))


WORDS = (
    r"""awk '{for (i = 1; i <= NF; i++) print $i "\t1"} END {print "reporter:counter:my,lines," NR > "/dev/stderr"}'"""
)
SUM = r"""awk -F'\t' 'NR > 1 && $1 != k {print k "\t" n; n = 0} {k = $1; n += $2} END {if (NR) print k "\t" n}'"""


@pytest.mark.parametrize("combiner", [None, SUM])
def test_hadoop_streaming_scripts(either, combiner):
    write_prose()
    wanted = expected(words, add, form="%s\t%s")
    Path("in/000.txt").write_bytes(b"\xef\xbb\xbf" + Path("in/000.txt").read_bytes().replace(b"\n", b"\r\n"))
    options = {"partition": "key", "reducers": 3, "combiner": combiner, "report": "report.json"}
    done = run(either, input="in", mapper=WORDS, reducer=SUM, **options).succeed()
    assert output() == wanted
    assert json.loads(Path("report.json").read_text())["counters"] == {"my/lines": 1800}
    assert "reporter:" not in done.err


def test_one_keys_lines_arrive_together():
    keys = [f"{first}\t{second}" for first in ("a", "a\x01", "") for second in ("b", "b\x01", "b c", *"defghij")]
    write_files({"a": "".join(f"{key}{value}\n" for value in ("", "\t1", "\t2\t3") for key in keys)})
    stream("cat", "cut -f1,2 | uniq -c", "in", "out", partition="key", key_fields=2, reducers=3)
    assert output() == sorted(f"      3 {key}" for key in keys)
    assert all(parts().values())


def test_retries_rerun_a_whole_child():
    once = "mkdir tried-{} 2>/dev/null && exit 9; true".format
    stream(
        rf"printf '0\ta\n'; {once('m$WORKER_ID')}", f"cat; {once('r')}", output="out", mappers=2, reducers=1, retries=1
    )
    assert parts() == {"part-0": b"a\na\n"}


@pytest.mark.parametrize(("edited", "folder"), [(False, "."), (True, "."), (True, "sub")])
def test_a_resume_reruns_only_unfinished_children_unless_a_named_file_changed(mpich, edited, folder):
    write_files({"map.sh": r"printf '%s\ta\n' $WORKER_ID"}, folder)
    options = {
        "mapper": f"echo >> mapped; cd {folder} && bash map.sh",
        "reducer": "echo >> reduced; cat; [ $WORKER_ID = 0 -o -d mended ]",
        "checkpoint": "kept",
    }
    run(mpich, 1, **options).fail()
    os.mkdir("mended")
    if edited:
        write_files({"map.sh": r"printf '%s\tbb\n' $WORKER_ID"}, folder)
    run(mpich, 3, **options).succeed()
    assert output() == ["bb" if edited else "a"] * 2
    assert (len(notes("mapped")), len(notes("reduced"))) == ((4, 4) if edited else (2, 3))


@pytest.mark.parametrize(
    "bad",
    [{"mapper": ""}, {"mappers": 0}, {"partition": "hash"}, {"combiner": "cat"}, {"memory": "2x"}, {"input": "{a,b}"}],
)
def test_bad_arguments(bad):
    with pytest.raises(MapducerError, match=next(iter(bad))):
        stream(**{"mapper": "touch began", "reducer": "cat", "output": "out"} | bad)
    assert os.listdir() == ["scratch"]


def test_xrts_flags_may_have_one_dash(kids):
    write_files({"a": "b\na\n"})
    flags = ["-input", "in", "-mapper", TO_0, "-reducer=cat", "-mappers=1", "-reducers", 1, "-memory", "1m"]
    kids.start(1, *MAPDUCER, "stream", *flags, "-tempdir", "scratch", "-output", "out").succeed()
    assert parts() == {"part-0": b"a\nb\n"}


def test_whole_files_keeps_records_that_span_lines(kids):
    reads = "".join(f"@read{at}\n{'ACGT' * 25}\n+\n{'I' * 100}\n" for at in range(12_000))
    write_files({"a.fastq": reads, "b.fastq": reads[: reads.index("@read9\n")]})
    flags = ["--input", "in", "--mappers", 2, "--whole-files", "--mapper", "awk 'NR % 4 == 2'"]
    assert Counter(kids.start(1, *MAPDUCER, "stream", *flags).succeed().out.split()) == {"ACGT" * 25: 12_009}


@pytest.mark.parametrize("reducer", [None, "cat"])
def test_max_errors_blames_the_right_files(reducer):
    good = {name: f"0\t{name}\n" for name in "acez"}
    cut_short = gzip.compress(b"0\tdamaged\n" * 200_000)[:-20]
    bad = {"b": "0\tb\n0\tpoison\n", "d.gz": cut_short} | ({"f": "0\tf\nno id\n"} if reducer else {})
    write_files(good | bad)
    mapper = "awk '/poison/ {status = 3} {print} END {exit status}'"
    with pytest.raises(MapducerError, match=f"{len(bad)} files failed"):
        stream(mapper, reducer, "in", "out", mappers=1, reducers=1, max_errors=len(bad) - 1)
    report = stream(mapper, reducer, "in", "out", mappers=1, reducers=1, max_errors=len(bad))
    assert sorted(failure.path for failure in report.failed) == [f"in/{name}" for name in bad]
    assert output() == [name if reducer else f"0\t{name}" for name in good]


@pytest.mark.parametrize("max_errors", [0, 5])
def test_no_file_is_blamed_for_a_failure_that_none_causes_alone(max_errors):
    write_files({"a": "x\n", "b": "y\n"})
    with pytest.raises(MapducerError, match="status 4") as failure:
        stream("awk 'NR == 2 {exit 4}'", None, "in", "out", mappers=1, max_errors=max_errors)
    assert "in/" not in str(failure.value)


def test_a_shared_file_that_fails_contributes_through_no_mapper():
    write_files({"a": "kept\n", "big": "line\n" * 600_000 + "poison\n"})
    report = stream("awk '/poison/ {exit 3} {print}'", None, "in", "out", mappers=2, max_errors=1)
    assert ([failure.path for failure in report.failed], output()) == (["in/big"], ["kept"])


@pytest.mark.parametrize("files", [1, 100])
def test_sample_takes_a_share_of_the_input(files):
    lines = [f"{at:099}" for at in range(40_000)]
    write_files({f"{at}": "".join(f"{line}\n" for line in lines[at::files]) for at in range(files)})
    report = stream("cat", None, "in", "out", mappers=1, sample=0.1)
    assert set(output()) < set(lines)
    assert len(output()) / len(lines) == pytest.approx(0.1, abs=0.02) == report.sample


@pytest.mark.parametrize("change", [{"a": None}, {"aa": "new\n" * 50}, {"b": "longer\n" * 50}])
def test_a_changed_file_costs_only_its_own_mapper(mpich, change):
    files = {name: f"{name}\n" for name in "abcdef"}
    write_files(files)
    options = {"input": "in", "mappers": 3, "reducers": 1, "checkpoint": "kept"}
    options |= {"mapper": f"echo $WORKER_ID >> mapped; {TO_0}", "reducer": "cat; [ -d mended ]"}
    run(mpich, 1, **options).fail()
    os.mkdir("mended")
    for name, text in change.items():
        write_files({name: text}) if text else os.remove(f"in/{name}")
    run(mpich, 1, **options).succeed()
    assert output() == sorted("".join(filter(None, (files | change).values())).split())
    assert notes("mapped")[3:] == ["0"]


def test_urls_as_input_and_output(s3):
    s3.put({"a": "b\na\n", "c.gz": gzip.compress(b"c\n")}, "in")
    stream(TO_0, "cat", f"{s3.url}/in", f"{s3.url}/out", mappers=1, reducers=1)
    assert s3.objects("out").keys() == {"part-0", "_SUCCESS"}
    assert s3.objects("out")["part-0"] == b"a\nb\nc\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"mapper": r"for n in {1..2000}; do printf '0\t%200000d\n' $((n * 7919 % 2000)); done", "reducer": "cat"},
        {"mapper": "head -c 400002000 /dev/zero", "checkpoint": "kept"},
        {"mapper": "true", "reducer": "head -c 400002000 /dev/zero", "checkpoint": "kept"},
        {"mapper": "true", "reducer": "head -c 400002000 /dev/zero", "output": None},
    ],
    ids=["200 kB records", "a mapper's output, saved", "a reducer's output, saved", "stdout"],
)
def test_the_memory_promise(options):
    options = {"mappers": 1, "reducers": 1, "memory": "64m", "output": "out", "report": "report.json"} | options
    flags = [f"--{name}={value}" for name, value in options.items() if value]
    with open("printed", "wb") as printed:
        subprocess.run([sys.executable, *MAPDUCER, "stream", *flags], stdout=printed, check=True, timeout=300)
    assert os.path.getsize("out/part-0" if options["output"] else "printed") == 400_002_000
    assert json.loads(Path("report.json").read_text())["per_rank"][0]["peak_memory"] < 264 * 2**20


def compiled(command, *build):
    subprocess.run([program(build[0]), *build[1:]], check=True, timeout=120)
    return command + " {}"


LANGUAGES = {
    "python": lambda: f"{program('python3')} {EXAMPLES}/useractivity.py {{}}",
    "ruby": lambda: f"{program('ruby')} {EXAMPLES}/useractivity.rb {{}}",
    "php": lambda: f"{program('php')} {EXAMPLES}/useractivity.php {{}}",
    "awk": lambda: f"{program('awk')} -f {EXAMPLES}/useractivity.awk -v step={{}}",
    "go": lambda: compiled("./users", "go", "build", "-o", "users", EXAMPLES / "useractivity.go"),
    "c#": lambda: compiled(f"{program('mono')} users.exe", "mcs", "-out:users.exe", EXAMPLES / "UserActivity.cs"),
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_examples(language):
    command = LANGUAGES[language]().format
    users = [f"u{number * number % 97}" for number in range(3000)] + ["7", "007", "7.0", "0", "zoë"]
    write_files({"a": "".join(f"{user}\t1\t/home\n" for user in users) + "\n", "empty": ""})
    stream(command("map"), command("reduce"), "in", "out", mappers=2, reducers=3)
    assert output() == sorted(f"{user}\t{count}" for user, count in Counter(users).items())
    stream(command("map"), command("reduce"), "in/empty", "none", mappers=1)
    assert parts("none") == {"part-0": b""}
