"""The job library, against answers worked out another way."""

import gzip
import json
import os
import random
import re
import runpy
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from launchers import ROOT, require
from sequential import output, parts, write_files

from mapducer import MapducerError

JOBS = sorted((ROOT / "jobs").glob("*.py"))
READS = Path("/usr/share/doc/bowtie2/examples")
SAMPLE = ROOT / "examples" / "sample"


def job(launcher, name, *arguments):
    return launcher.start(3, ROOT / f"jobs/{name}.py", *arguments)


def run_here(name, *arguments):
    """In this process, which is far quicker than a launch."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "jobs")
        patch.setattr(sys, "argv", [name, *map(str, arguments), "-n", "1"])
        runpy.run_path(str(ROOT / f"jobs/{name}.py"), run_name="__main__")


@pytest.mark.parametrize("path", JOBS, ids=lambda path: path.stem)
def test_help(kids, path):
    assert "usage:" in kids.start(1, path, "--help").succeed().out


def test_the_first_example_runs_twice_on_8_ranks(mpi):
    for _ in range(2):
        mpi.start(8, ROOT / "examples/job.py").succeed()
    counts = Counter(word for path in SAMPLE.iterdir() for word in path.read_text().split())
    assert output("counts") == sorted(f"{word} {count}" for word, count in counts.items())


def test_word_count_index_and_grep(either):
    write_files({"a": "Tea, tea_time; naïve 2nd\nno ERROR here", "b": "tea\nerror: one\nerror: two\n"})
    job(either, "wordcount", "in", "out").succeed()
    words = "Tea tea time naïve nd no ERROR here tea error one error two"
    assert output() == sorted(f"{word} {count}" for word, count in Counter(words.split()).items())
    job(either, "inverted_index", "in", "index", "--split", "4").succeed()
    assert {"tea 2 in/a,in/b", "error 2 in/a,in/b", "two 1 in/b"} < set(output("index"))
    job(either, "grep", "in", "found").succeed()
    assert output("found") == ["in/a:no ERROR here", "in/b:error: one", "in/b:error: two"]
    job(either, "grep", "in", "found", "-e", "^tea$", "--overwrite").succeed()
    assert output("found") == ["in/b:tea"]


def test_words_of_any_script_stay_whole():
    hindi, persian = "हिन्दी भाषा", "می\u200cخواهم"
    write_files({"a": f"{hindi}। cafe\u0301 café “naïve”—x2 \u0301 {persian}\n"})
    run_here("wordcount", "in", "out")
    assert output() == sorted([*(f"{word} 1" for word in (*hindi.split(), "naïve", "x", persian)), "café 2"])
    run_here("inverted_index", "in", "index")
    assert "हिन्दी 1 in/a" in output("index")


def test_grep_reads_stray_bytes_and_latin_1_names():
    write_files({os.fsdecode(b"caf\xe9"): b"fine\n" * 999 + "Error é ".encode() + b"\xff\n\xff\n"})
    run_here("grep", "in", "out")
    assert output() == [r"in/caf\xe9:Error é \xff"]


def kmer_counts(sequences, k):
    counts = Counter()
    for run in (run for sequence in sequences for run in re.findall("[ACGT]+", sequence.upper())):
        mirror = run[::-1].translate(str.maketrans("ACGT", "TGCA"))
        counts.update(
            min(run[at : at + k], mirror[len(run) - at - k : len(run) - at]) for at in range(len(run) - k + 1)
        )
    return sorted(f"{kmer} {count}" for kmer, count in counts.items())


@pytest.mark.parametrize("k", [1, 5, 32])
def test_kmers(kids, k):
    draw = random.Random(k)
    long, wrapped, read = ("".join(draw.choices("ACGTacgt" * 20 + "N", k=size)) for size in (300_000, 200, 50))
    fasta = f"\n>ACGTACGT\n{long}\n>two\r\n{wrapped[:70]}\r\n{wrapped[70:]}\r\n>short\nAC"
    write_files({"a.fa": fasta, "b.fq.gz": gzip.compress(f"@r\n{read}\n+\n@{'A' * 49}\n".encode() * 2), "empty": ""})
    job(kids, "kmers", "in", "out", "-k", k).succeed()
    assert output() == kmer_counts([long, wrapped, "AC", read, read], k)


@pytest.mark.parametrize(("text", "message"), [("ACGT\n", "neither FASTA"), ("@r\nACGT\n", "lacks a quality")])
def test_kmers_refuses_other_files(kids, text, message):
    write_files({"a": text})
    assert re.search(f"in/a.*{message}", job(kids, "kmers", "in", "out").fail().err)


def test_kmers_of_rna_and_wrapped_fastq():
    write_files({"a.fa": ">r\nACGUuu\n", "b.fq": "@r\nACG\nTTA\nC\n+r\n@II\n+II\nI\n@empty\n\n+\n\n@s\nGGG\n+\n+II"})
    run_here("kmers", "in", "out", "-k", 3)
    assert output() == kmer_counts(["ACGTTT", "ACGTTAC", "GGG"], 3)


def test_kmers_of_the_lambda_phage_and_its_reads(mpich):
    require(READS.exists(), "bowtie2-examples")
    files = READS / "reference/lambda_virus.fa.gz", READS / "reads/reads_1.fq.gz"
    genome, reads = (gzip.decompress(path.read_bytes()).decode().splitlines() for path in files)
    job(mpich, "kmers", *files, "out").succeed()
    assert output() == kmer_counts(["".join(genome[1:]), *reads[1::4]], 21)


def test_sessions(either):
    draw, lines, wanted = random.Random(1), [], []
    for number in range(20):
        agent, moment, sessions = f'Agent \\"{number % 2}\\"', datetime(2024, 2, 28, 22, tzinfo=UTC), []
        for _ in range(draw.randint(1, 4)):
            start = moment = moment + timedelta(seconds=draw.choice([1801, 90_000]))
            gaps = [0, *draw.choices([0, 5, 1800], k=draw.randrange(4))]
            for gap in gaps:
                moment += timedelta(seconds=gap)
                stamp = moment.astimezone(timezone(timedelta(hours=draw.choice([-5, 0, 5.5])))).strftime(
                    "%d/%b/%Y:%T %z"
                )
                lines.append(f'192.0.2.{number // 2} - - [{stamp}] "GET /\xff HTTP/1.1" 200 - "-" "{agent}"\n')
            sessions.append({"start": start.isoformat(), "seconds": sum(gaps), "requests": len(gaps)})
        wanted.append(json.dumps({"address": f"192.0.2.{number // 2}", "agent": agent, "sessions": sessions}))
    lines += ["garbage\n", "\n", lines[0].replace("/2024", "/0000")]
    draw.shuffle(lines)
    write_files({str(at): "".join(lines[at::3]).encode("latin-1") for at in range(3)})
    assert "bad lines: 2\n" in job(either, "sessions", "in", "out").succeed().err
    assert output() == sorted(wanted)


def test_sessions_finds_the_visitor_behind_a_host_or_proxies():
    starts = {
        "example.com:443 192.0.2.1 - -": "192.0.2.1",
        "example.com 2001:db8::2 - -": "2001:db8::2",
        "192.0.2.3, 10.0.0.1, 10.0.0.2 - -": "192.0.2.3",
        "example.com:80 192.0.2.4,10.0.0.1 - jo.e": "192.0.2.4",
        "2001:db8::5 - Jo Doe": "2001:db8::5",
        "\ufeff192.0.2.6 ident -": "192.0.2.6",
    }
    log = "".join(f'{start} [01/Mar/2024:10:00:00 +0000] "GET / HTTP/1.1" 200 5\r\n' for start in starts)
    write_files({os.fsdecode(b"caf\xe9.log"): log, "README": "not a log\n"})
    run_here("sessions", "in", "out")
    assert sorted(json.loads(line)["address"] for line in output()) == sorted(starts.values())
    with pytest.raises(MapducerError, match=r"no line is in.*README.*not a log"):
        run_here("sessions", "in/README", "none")
    assert not Path("none").exists()


def test_dedup_finds_near_copies_in_chinese():
    draw = random.Random(3)
    first, other = ("".join(chr(0x4E00 + draw.randrange(2000)) for _ in range(400)) for _ in range(2))
    write_files(
        {"a": "".join(json.dumps({"text": text}) + "\n" for text in (first, other, first[:200] + "的" + first[201:]))}
    )
    run_here("dedup", "in", "out", "--near", 0.8)
    assert sorted(json.loads(line)["text"] for line in output()) == sorted([first, other])


@pytest.mark.parametrize("near", [[], ["--near", 0.8]])
def test_dedup(either, near):
    draw = random.Random(2)
    originals = [[f"w{draw.randrange(9999)}" for _ in range(300)] for _ in range(40)]
    edited = [[*words[:150], "changed", *words[151:]] for words in originals[:10]]  # Jaccard 0.97
    halved = [[*words[:150], *map(str, draw.sample(range(9999), 150))] for words in originals[10:20]]  # 0.33
    texts = [" ".join(words) for words in (*originals, *halved, [], ["short"], *edited, *originals[5:25], [])]
    lines = [json.dumps({"id": number, "text": text}) + "\n" for number, text in enumerate(texts)]
    write_files({"a": "".join(lines[:45]), "b.gz": gzip.compress("".join(lines[45:]).encode())})
    job(either, "dedup", "in", "out", *near).succeed()
    assert b"".join(parts().values()).decode() == "".join(lines[: 52 if near else 62])
    assert "see --field" in job(either, "dedup", "in", "other", "--field", "body").fail().err


def write_corpus():
    """Gives the documents that are long enough, the first of each text."""
    draw = random.Random(4)
    texts = [" ".join(f"w{draw.randrange(9999)}" for _ in range(60)) for _ in range(90)]
    documents = [{"id": at, "text": text} for at, text in enumerate([*texts, *texts[::3], "short", "menu\n" * 99])]
    lines = [json.dumps(document) + "\n" for document in documents]
    write_files({f"{at}.jsonl.gz": gzip.compress("".join(lines[at * 31 : at * 31 + 31]).encode()) for at in range(4)})
    return documents[:90]


def test_dedup_reads_and_writes_formats(solo):
    firsts = write_corpus()
    run_here("dedup", "in", "table", "--outputformat", "parquet")
    run_here("dedup", "table", "table", "out", "--inputformat", "parquet", "--outputformat", "jsonl.zst", "--near", 0.8)
    assert solo.read("out/*.jsonl.zst", "jsonl").collect()[:-2] == firsts


def test_dedup_resumes():
    write_corpus()
    run_here("dedup", "in", "whole", "--near", 0.8)
    write_files({"notes": "in the way"}, "out")
    arguments = "dedup", "in", "out", "--near", 0.8, "--checkpoint", "kept", "--report", "report.json"
    with pytest.raises(MapducerError, match="not one of our parts"):
        run_here(*arguments)
    os.remove("out/notes")
    run_here(*arguments)
    report = json.loads(Path("report.json").read_text())
    assert report["tasks_resumed"] > report["tasks"] / 2
    assert parts() == parts("whole")


def test_corpus(mpich, solo, capsys):
    firsts = write_corpus()
    run_here("corpus", "in", "alone", "--shards", 4)
    assert capsys.readouterr().out == "wrote 90 documents; 1 mostly repeated lines; 1 too short\n"
    job(mpich, "corpus", "in", "out", "--shards", 4).succeed()
    run_here("corpus", "in", "other", "--shards", 4, "--seed", 1)
    assert list(parts()) == [f"part-0000{at}.parquet" for at in range(4)]
    alone, launched, other = (solo.read(folder, "parquet").collect() for folder in ("alone", "out", "other"))
    assert alone == launched != other != firsts
    assert sorted(alone, key=lambda row: row["id"]) == sorted(other, key=lambda row: row["id"]) == firsts


def test_terasort(either):
    job(either, "terasort", "generate", 25_000, "in").succeed()
    job(either, "terasort", "sort", "in", "out", "--memory", "1m").succeed()
    records = b"".join(parts("in").values()).splitlines(keepends=True)
    assert (len(set(records)), set(map(len, records))) == (25_000, {100})
    assert b"".join(parts().values()) == b"".join(sorted(records))
    assert job(either, "terasort", "validate", "in", "out").succeed().out == "valid: 25,000 records in order\n"
    assert "not in order" in job(either, "terasort", "validate", "in", "in").fail().err
    Path("out/part-00000").write_bytes(b"")
    assert "same records" in job(either, "terasort", "validate", "in", "out").fail().err
