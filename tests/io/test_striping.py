import fcntl
import os

from sequential import add, words, write_files

from mapducer import mapducer


def test_parts_are_not_opened_for_appending(monkeypatch):
    """Lustre gives such a file one stripe."""
    appending = {}

    def fsync(descriptor):
        appending[os.fstat(descriptor).st_ino] = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_APPEND

    monkeypatch.setattr(os, "fsync", fsync)
    write_files(1)
    mapducer(words, add, "in", "out", 1)
    assert appending[os.stat("out/part-00000").st_ino] == 0
