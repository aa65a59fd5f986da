import os
import subprocess
import sys

import psutil
import pytest

from upswell.jvm.jars import spark_home
from upswell.jvm.java import java_home
from upswell.jvm.spark import spark_jars, spark_path
from upswell.settings import Settings

JOB = """
from upswell.jvm.spark import spark_session
from upswell.settings import load_settings

spark = spark_session(load_settings(), "job")
names = "spark.master", "spark.sql.shuffle.partitions", "spark.sql.session.timeZone"
print(*map(spark.conf.get, names), spark.sparkContext.pythonExec)
"""


def test_workers_run_this_python_on_one_thread(spark):
    def describe(_):
        import polars

        return sys.executable, polars.thread_pool_size()

    assert spark.sparkContext.parallelize([0], 1).map(describe).collect() == [(sys.executable, 1)]


def test_spark_listens_on_loopback_only(spark):
    sockets = psutil.Process(spark.sparkContext._gateway.proc.pid).net_connections()
    listening = {one.laddr.ip.removeprefix("::ffff:") for one in sockets if one.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}


@pytest.mark.servers
def test_spark_submit_keeps_its_own_options(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    settings = Settings()
    env = os.environ | {
        "UPSWELL_HOME": str(tmp_path),
        "JAVA_HOME": str(java_home(settings.cache)),
        "SPARK_HOME": str(spark_home()),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "PYSPARK_PYTHON": sys.executable,
    }
    options = "--master", "local[3]", "--conf", "spark.sql.shuffle.partitions=7"
    jars = "--jars", ",".join(spark_jars(settings))
    command = [spark_home() / "bin" / "spark-submit", *options, *jars, "job.py"]
    done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert f"local[3] 7 UTC {sys.executable}\n" in done.stdout, done.stdout + done.stderr


def test_spark_path():
    assert [spark_path(url) for url in ("s3://b/s3://", "/data")] == ["s3a://b/s3://", "/data"]
