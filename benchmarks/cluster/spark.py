"""A standalone Spark master with two workers, and the wheel installed as on an EMR node."""

import secrets
import subprocess
import sys
from functools import partial
from pathlib import Path

from uv import find_uv_bin

from tests.support.services.servers import Processes
from upswell.jvm.jars import CONNECTORS, S3, spark_home
from upswell.jvm.java import QUICK_COMPILER, java_home
from upswell.local.services.ports import LOOPBACK, Ports, is_listening
from upswell.local.supervision.processes import Service

ROOT = Path(__file__).resolve().parents[2]
SUBMIT = ROOT / "infra" / "terraform" / "modules" / "spark" / "upswell-submit"
WORKERS = 2
EXECUTOR_CORES = {"stream": 2, "batch": 1}  # each job gets one executor on each worker
SMALL_JVM = f"{QUICK_COMPILER} -XX:+UseSerialGC"
PROVIDER = "software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider"


def install(root: Path) -> None:
    """The steps of infra/terraform/modules/spark/install.sh."""
    release, python = root / "release", ("--python", root / "venv" / "bin" / "python")

    def uv(*arguments: str | Path) -> None:
        subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True)

    uv("build", "--wheel", "--out-dir", release, ROOT)
    uv("venv", "--python", sys.executable, root / "venv")
    uv("pip", "install", *python, f"{next(release.glob('*.whl'))}[spark,local,api]")
    uv("pip", "uninstall", *python, "pyspark")
    (release / "main.py").write_text("from upswell.cli import main\n\nmain()\n")
    (release / "environment").touch()


class Spark:
    def __init__(self, processes: Processes, cache: Path, ports: Ports) -> None:
        self._home, self._cache = processes.home, cache
        self._secret = secrets.token_hex(16)
        port, pages = ports.choose(), [ports.choose() for _ in range(1 + WORKERS)]
        self._master = f"spark://{LOOPBACK}:{port}"
        self.ui_ports = {job: ports.choose() for job in EXECUTOR_CORES}
        processes.start(self._daemon("spark-master", "master.Master", pages[0], "--port", str(port)))
        offer = "--cores", str(sum(EXECUTOR_CORES.values())), "--memory", "1g", "--work-dir", "work"
        processes.start(
            *(
                self._daemon(f"spark-worker-{number}", "worker.Worker", page, *offer, self._master)
                for number, page in enumerate(pages[1:], 1)
            )
        )

    def job_environment(self, job: str) -> dict[str, str]:
        libraries = ":".join(S3.jars(self._cache))
        return self._environment(
            job,
            {
                "master": self._master,
                "jars": ",".join(CONNECTORS.jars(self._cache)),
                "cores.max": WORKERS * EXECUTOR_CORES[job],
                "executor.cores": EXECUTOR_CORES[job],
                "executor.memory": "512m",
                "executor.extraClassPath": libraries,
                "executor.extraJavaOptions": SMALL_JVM,
                "driver.memory": "640m",
                "driver.extraClassPath": libraries,
                "driver.extraJavaOptions": SMALL_JVM,
                "driver.host": LOOPBACK,
                "ui.port": self.ui_ports[job],
                "log.level": "WARN",
                "hadoop.fs.s3a.aws.credentials.provider": PROVIDER,
            },
        )

    def _daemon(self, name: str, main: str, page: int, *arguments: str) -> Service:
        command = [str(spark_home() / "bin" / "spark-class"), f"org.apache.spark.deploy.{main}"]
        command += ["--host", LOOPBACK, "--webui-port", str(page), *arguments]
        env = self._environment(name, {"master.rest.enabled": "false"})
        env |= {"SPARK_DAEMON_MEMORY": "128m", "SPARK_DAEMON_JAVA_OPTS": SMALL_JVM}
        return Service(name, command, partial(is_listening, page), env=env, folder=self._home / name)

    def _environment(self, name: str, options: dict[str, object]) -> dict[str, str]:
        """Each process has its own folder for temporary files, so they share data only as machines would."""
        folder = self._home / name
        folder.mkdir(exist_ok=True)
        safe = {"authenticate": "true", "authenticate.secret": self._secret, "network.crypto.enabled": "true"}
        lines = (f"spark.{key} {value}\n" for key, value in (safe | options).items())
        (folder / "spark-defaults.conf").write_text("".join(lines))
        return {
            "JAVA_HOME": str(java_home(self._cache)),
            "SPARK_HOME": str(spark_home()),
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_CONF_DIR": str(folder),
            "SPARK_LOCAL_IP": LOOPBACK,
            "SPARK_LOCAL_DIRS": str(folder),
            "TMPDIR": str(folder),
            "MALLOC_ARENA_MAX": "2",
        }
