"""The job library, against answers worked out another way."""

import gzip
import json
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import pytest
from launchers import ROOT, require
from sequential import output, parts, write_files

JOBS = sorted((ROOT / "jobs").glob("*.py"))
READS = Path("/usr/share/doc/bowtie2/examples")
SAMPLE = ROOT / "examples" / "sample"


def job(launcher, name, *arguments):
    return launcher.start(3, ROOT / f"jobs/{name}.py", *arguments)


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


@pytest.mark.parametrize(("text", "message"), [("ACGT\n", "neither FASTA"), ("@r\nACGT\n", "not four lines")])
def test_kmers_refuses_other_files(kids, text, message):
    write_files({"a": text})
    assert re.search(f"in/a.*{message}", job(kids, "kmers", "in", "out").fail().err)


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
