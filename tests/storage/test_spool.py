"""The spool and its LMDB store."""

import os
import random
import threading
from contextlib import closing

import lmdb
import psutil
import pytest
from launchers import require

from mapducer.storage import scratch
from mapducer.storage.spool import Spool

KIB, MIB = 1 << 10, 1 << 20


def files_in(folder):
    return list(folder.rglob("*.mdb"))


def test_threads_get_back_what_they_put_and_leave_no_files(tmp_path):
    def use(seed):
        draw, mine = random.Random(seed), {}
        for _ in range(600):
            block = draw.randbytes(draw.choice([0, 10, 5000, 100_000]))
            mine[spool.put(block)] = block
            if draw.random() < 0.3:
                block_id = draw.choice(list(mine))
                matches.append(spool.get(block_id) == mine.pop(block_id))
                spool.delete(block_id)
            if draw.random() < 0.01:
                spool.shrink_to(0)
        for block_id, block in mine.items():
            matches.append(spool.get(block_id) == block)
            spool.delete(block_id)

    matches = []
    with closing(Spool(MIB, str(tmp_path))) as spool:
        threads = [threading.Thread(target=use, args=(seed,)) for seed in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert matches == [True] * 1800 and spool.bytes_spilled > 16 * MIB
        assert not files_in(tmp_path)


def test_reading_bucket_by_bucket_reopens_nothing_and_keeps_few_pages(tmp_path, monkeypatch):
    opened, real_open = [], lmdb.open
    monkeypatch.setattr(
        lmdb, "open", lambda path, *given, **named: opened.append(path) or real_open(path, *given, **named)
    )
    with closing(Spool(0, str(tmp_path))) as spool:
        ids = [spool.put(bytes([number % 256]) * 200 * KIB) for number in range(800)]
        before = peak = psutil.Process().memory_info().rss
        for bucket in range(64):
            for number in range(bucket, 800, 64):
                assert spool.get(ids[number]) == bytes([number % 256]) * 200 * KIB
            peak = max(peak, psutil.Process().memory_info().rss)
        assert len(opened) == len(set(opened)) < 10
        assert peak - before < 48 * MIB


def test_the_entries_of_many_small_blocks_count_against_the_limit(tmp_path):
    with closing(Spool(MIB, str(tmp_path))) as spool:
        ids = [spool.put(b"%08d" % number) for number in range(5000)]
        assert spool.bytes_spilled > 0
        assert [spool.get(block_id) for block_id in ids] == [b"%08d" % number for number in range(5000)]


@pytest.mark.parametrize("in_memory", [True, False])
def test_spilling_to_a_tmpfs_is_counted_as_memory_and_said(tmp_path, capsys, in_memory):
    folder = "/dev/shm" if in_memory else str(tmp_path)
    if in_memory:
        require(os.path.isdir(folder) and scratch.is_in_memory(folder), "a tmpfs")
    elif scratch.is_in_memory(folder):
        pytest.skip("the temporary folder is a tmpfs")
    with closing(Spool(0, folder)) as spool:
        for _ in range(3):
            spool.put(bytes(3 * MIB))
        assert spool.peak_in_tmpfs == 9 * MIB * in_memory
    assert capsys.readouterr().err.count("counts as memory; set scratch") == in_memory
