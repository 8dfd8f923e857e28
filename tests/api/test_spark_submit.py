import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from launchers import BIN, MAPDUCER, require

SCRIPT = Path(__file__).with_name("pyspark_script.py")
PRINTED = "once ['--name', '-x']\n"


@pytest.fixture
def command():
    Path("lib").mkdir()
    Path("lib/table.txt").write_text("7")
    Path("lib/helper.py").write_text(
        "from pyspark.core.files import SparkFiles\ndef looked_up(): return open(SparkFiles.get('table.txt')).read()"
    )
    with zipfile.ZipFile("lib/more.zip", "w") as archive:
        archive.writestr("zipped.py", "NAME = 'z'")
    Path("settings").write_text("# note\nspark.a no\nspark.driver.host = 127.0.0.1\nspark.ui.enabled:false\n")
    return [
        *("--master", "local[3]", "--name", "job", "--conf", "spark.a=b=c", "--properties-file", "settings"),
        *("--py-files", "lib/helper.py,lib/more.zip", "--files", "lib/table.txt"),
        *("--driver-java-options", "-Dx=y", "--executor-memory", "1g", SCRIPT, "--name", "-x"),
    ]


def test_a_pyspark_script_runs_unchanged(either, command):
    assert either.start(2, *MAPDUCER, "spark-submit", *command).succeed().out == PRINTED


@pytest.mark.slow
def test_pyspark_agrees_with_that_script(kids, command):
    require((BIN / "spark-submit").exists(), "PySpark")
    environment = kids.environment(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    printed = subprocess.check_output([BIN / "spark-submit", *command], env=environment, text=True, timeout=600)
    assert PRINTED in printed  # among PySpark's own warnings


def submitted(kids, source, *options):
    Path("job.py").write_text(source)
    return kids.start(1, *MAPDUCER, "spark-submit", "-n", 1, "--no-progress", *options, "job.py").finish()


def test_what_is_not_supported_may_be_imported_and_gets_one_line_when_used(kids):
    source = """
import findspark; findspark.init()
import pyspark.sql.functions as F
from pyspark.mllib.linalg import Vectors
from pyspark.sql import *
from pyspark.sql.types import *
spark = SparkSession.builder.getOrCreate()
sc, unused = spark.sparkContext, SQLContext(spark.sparkContext)
log = sc._jvm.org.apache.log4j
log.LogManager.getLogger("org").setLevel(log.Level.ERROR)
for use in ("F.sum('a')", "Vectors.dense(1)", "StructType([])", "spark.read.csv('a')", "sc.range(1).toDF()",
            "spark.read.text('job.py').show()", "sc._jvm.java", "sc.sequenceFile('a')", "unused.sql('')"):
    try:
        eval(use)
    except Exception as error:
        print(error)
spark.createDataFrame([])
"""
    run = submitted(kids, source)
    assert run.out.count(" is not supported: RDD scripts run here") == 9
    assert (run.returncode, run.err.count("\n")) == (2, 1)
    assert "SparkSession.createDataFrame is not supported" in run.err


@pytest.mark.parametrize(
    ("source", "options", "status", "message"),
    [
        ("import sys; sys.exit(7)", [], 7, ""),
        ("import pyspark; pyspark.SparkContext().textFile('nowhere').count()", [], 2, "'nowhere' does not exist"),
        ("", ["--files", "nothing"], 2, "cannot add 'nothing'"),
        ("", ["--archives", "a.zip"], 2, "unrecognized arguments: --archives"),
        ("", ["--conf", "a"], 2, "expected KEY=VALUE"),
    ],
)
def test_failures(kids, source, options, status, message):
    run = submitted(kids, source, *options)
    assert (run.returncode, message in run.err, "Traceback" in run.err) == (status, True, False), run.err


def test_our_own_flags_reach_the_context(kids):
    source = """
import os, pyspark
def noted(n):
    open("calls", "a").write("x")
    return n
sc = pyspark.SparkContext()
sc.range(sc.range(4).map(noted).sum()).saveAsTextFile("out")
assert os.path.exists("go")
"""
    Path("out").mkdir()
    Path("out/part-00000").write_text("old\n")
    assert submitted(kids, source, "--checkpoint", "saved", "--overwrite").returncode == 1
    Path("go").touch()
    assert submitted(kids, source, "--checkpoint", "saved", "--overwrite").returncode == 0
    assert (Path("calls").read_text(), Path("out/part-00000").read_text().split()) == ("xxxx", list("012345"))


def test_the_stand_in_shadows_nothing_elsewhere():
    probe = "import mapducer.api.dataset.spark.modules, importlib.util as u; print(u.find_spec('pyspark'))"
    assert "on_path" not in subprocess.check_output([sys.executable, "-c", probe], text=True, timeout=120)
