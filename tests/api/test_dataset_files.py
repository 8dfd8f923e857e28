import gzip
from pathlib import Path

import numpy as np
import pytest
from sequential import leftovers, parts, write_files

from mapducer import MapducerError


@pytest.mark.parametrize("partitions", [1, 2, 5, 30])
def test_text_files(sc, partitions):
    write_files({"a": "\ufeffé\r\n\na\u2028b\fc long…\nlast", "b.gz": gzip.compress(b"zipped\n"), "_SUCCESS": ""})
    assert sc.textFile("in", partitions).collect() == ["é", "", "a\u2028b\fc long…", "last", "zipped"]
    assert sc.textFile("in/b.gz,file://in/a", use_unicode=False).collect()[-2:] == [b"last", b"zipped"]
    assert sc.wholeTextFiles("in/*.gz").collect() == [("in/b.gz", "zipped\n")]
    assert sc.binaryFiles("in/a").values().first() == Path("in/a").read_bytes()


@pytest.mark.parametrize("partitions", [1, 9, 40])
def test_csv_with_quoted_newlines(sc, partitions):
    write_files(
        {"a.csv": '\ufeffid,note\r\n1,"two\r\nlines, ""quoted"""\r\n\r\n2,\r\n,\r\n', "b.csv": "note,id\nx,3", "c": ""}
    )
    rows = [{"id": "1", "note": 'two\r\nlines, "quoted"'}, {"id": "2", "note": ""}, {"id": "3", "note": "x"}]
    assert sc.csvFile("in", partitions).collect() == rows


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("a;b\n1;2\n", "one column but holds ';'; set sep=';'", {"sep": ";"}),
        ("a\tb\n1\t2\n", r"one column but holds '\\t'", {"sep": "\t"}),
        ("Report\na,b\n1,2\n", "line 2: .* 2 fields, but the header .* has 1.*skip=", {"skip": 1}),
        ("Report,,\na,b\n1,2\n", "has 1 names.*skip=", {"skip": 1}),
        ("a,b\n1,2\n".encode("utf-16"), "encoding option", {"encoding": "utf-16"}),
        ("a,b\n1,2\n3\n", "line 3: .* 1 fields", None),
        ('a,b\n1,"2\n', "Check the quotes", None),
    ],
)
def test_csv_faults_name_the_cause_and_the_option(solo, text, message, options):
    write_files({"a.csv": text})
    with pytest.raises(MapducerError, match=f"in/a.csv.*{message}"):
        solo.csvFile("in").collect()
    assert not options or solo.csvFile("in", **options).collect() == [{"a": "1", "b": "2"}]


@pytest.mark.parametrize("text", ['\n,\na, b\n"1,5", "x, y"\n', 'a,b,\n"1,5","x, y",\n', 'a ,b \n  \n"1,5","x, y"'])
def test_csv_as_people_type_it(solo, text):
    write_files({"a.csv": text})
    assert solo.csvFile("in").collect() == [{"a": "1,5", "b": "x, y"}]


def test_json_lines(sc):
    write_files({"a": '\ufeff{"a": "x\u2028y"}\r\n\n[1, 12345678901234567890123]\nnull', "b": '{\n"a": 1}'})
    assert sc.jsonFile("in/a", 4).collect() == [{"a": "x\u2028y"}, [1, 12345678901234567890123], None]
    with pytest.raises(MapducerError, match=r"in/b.*not JSON.*JSON Lines"):
        sc.jsonFile("in/b", 1).collect()


def test_saving(sc):
    records = sc.parallelize(["é", (1, 2), b"bytes", np.arange(2000)], 5)
    records.saveAsTextFile("out")
    records.saveAsTextFile("zipped", "org.apache.hadoop.io.compress.GzipCodec")
    records.saveAsPickleFile("pickled")
    assert list(parts("zipped")) == [f"part-0000{at}.gz" for at in range(5)]
    *plain, array = sc.textFile("zipped").collect()
    assert [*plain, array] == sc.textFile("out").collect()
    assert (plain, len(array[1:-1].split())) == (["é", "(1, 2)", "bytes"], 2000)
    assert sc.pickleFile("pickled").take(3) == ["é", (1, 2), b"bytes"]
    before = parts()
    for failing, message in [
        (lambda: records.saveAsTextFile("out"), "earlier result"),
        (lambda: records.map(lambda x: 1 / 0).saveAsTextFile("out", overwrite=True), "x: 1 / 0"),
        (lambda: sc.textFile("out").saveAsTextFile("out", overwrite=True), "inside the input"),
        (lambda: sc.pickleFile("out").count(), "not written by"),
    ]:
        with pytest.raises(MapducerError, match=message):
            failing()
    assert parts() == before
    assert not leftovers()
