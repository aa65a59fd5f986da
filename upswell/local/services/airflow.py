"""A real Airflow for `upswell up --airflow`, in an environment of its own: it pins an older FastAPI."""

import json
import os
import secrets
import shlex
import subprocess
import sys
import zlib
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from rich.console import Console
from uv import find_uv_bin

from upswell.core.errors import UpswellError
from upswell.jvm.logs import log_path, open_log
from upswell.local.services.ports import LOOPBACK
from upswell.local.services.probes import fetch_page
from upswell.local.supervision.processes import Service
from upswell.settings import Settings

PASSWORDS = "passwords.json"
USER = "admin"
POOL = "upswell"
PACKAGE = Path(__file__).parents[2]
# The wheel carries the folder inside the package, and a checkout beside it.
DAGS = PACKAGE / "dags" if (PACKAGE / "dags").exists() else PACKAGE.parent / "dags"


def airflow_services(settings: Settings, port: int) -> list[Service]:
    """Sets up what is missing. The last service is ready when Airflow can run DAGs."""
    airflow, env = prepare_airflow(settings, port)
    return [
        Service("airflow-api", [airflow, "api-server"], lambda: _healthy(port, "metadatabase"), env=env),
        Service("airflow-dags", [airflow, "dag-processor"], env=env),
        Service(
            "airflow-scheduler",
            [airflow, "scheduler", "--skip-serve-logs"],  # that server would listen on every address
            lambda: _healthy(port, "scheduler", "dag_processor"),
            needs=("airflow-api", "airflow-dags", "stream"),
            env=env,
        ),
    ]


def has_password(home: Path) -> bool:
    return (home / "airflow" / PASSWORDS).exists()


def airflow_password(home: Path) -> str:
    """Of `USER`; generated at the first call."""
    file = _folder(home) / PASSWORDS
    if not file.exists():
        file.touch(0o600)
        file.write_text(json.dumps({USER: secrets.token_urlsafe(18)}))
    return json.loads(file.read_text())[USER]


def prepare_airflow(settings: Settings, port: int) -> tuple[str, dict[str, str]]:
    """Installs Airflow and makes its database. Returns its program, and the variables that it needs."""
    installed = install_airflow(settings.cache)
    program, env = str(installed / "bin" / "airflow"), _configuration(settings, port)
    airflow_password(settings.home)
    _write_launcher(_folder(settings.home) / "airflow", program, env)
    steps = {
        f"migrated-{installed.name}": ["db", "migrate"],
        "pool": ["pools", "set", POOL, "1", "Batch runs take turns"],
    }
    for name, arguments in steps.items():
        if not (marker := _folder(settings.home) / name).exists():
            with open_log(settings.home, "airflow-api") as log:
                done = subprocess.run([program, *arguments], env=os.environ | env, stdout=log, stderr=log)
            if done.returncode:
                raise UpswellError(
                    f"Airflow could not make its database. See {log_path(settings.home, 'airflow-api')}"
                )
            marker.touch()
    return program, env


def install_airflow(cache: Path) -> Path:
    """Returns the environment's folder. Another version or Python gets another one."""
    declared = (line.partition(";")[0].strip() for line in metadata.requires("upswell") or ())
    requirement = next(line for line in declared if line.startswith("apache-airflow"))
    name = f"{zlib.crc32(f'{requirement} {sys.base_prefix} {sys.version}'.encode()):08x}"
    folder = cache.expanduser().absolute() / "airflow" / name
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            console = Console(stderr=True, highlight=False)
            console.print("Installing, this once: Airflow (200 MB)")
            with console.status("Airflow"):
                _uv("venv", "--no-project", "--clear", "--python", sys.executable, folder)
                _uv("pip", "install", "--python", folder / "bin" / "python", requirement)
            (folder / "complete").touch()
            console.print("Installed Airflow")
    return folder


def _write_launcher(file: Path, program: str, env: dict[str, str]) -> None:
    """So that an operator can give this Airflow commands, such as a backfill."""
    command = shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), program])
    file.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
    file.chmod(0o700)


def _uv(*arguments: str | Path) -> None:
    # Away from the current folder, whose project may have constraints of its own.
    done = subprocess.run([find_uv_bin(), *arguments], cwd=os.sep, capture_output=True, text=True)
    if done.returncode:
        raise UpswellError(
            "Could not install Airflow. Check the network and the free disk space, and run the command "
            f"again. uv said: {done.stderr.strip()[-600:]}"
        )


def _configuration(settings: Settings, port: int) -> dict[str, str]:
    """Variables, so that none of a user's own Airflow, such as its database, can win over them."""
    folder, url = _folder(settings.home), f"http://{LOOPBACK}:{port}"
    options = {
        "api.host": LOOPBACK,
        "api.port": port,
        "api.base_url": url,
        "api.workers": 1,
        "core.execution_api_server_url": f"{url}/execution/",
        "core.auth_manager": "airflow.api_fastapi.auth.managers.simple.simple_auth_manager.SimpleAuthManager",
        "core.simple_auth_manager_all_admins": False,
        "core.simple_auth_manager_users": f"{USER}:admin",
        "core.simple_auth_manager_passwords_file": folder / PASSWORDS,
        "core.dags_folder": DAGS,
        "core.default_timezone": settings.report_zone,  # of the dates given to a backfill
        "core.load_examples": False,
        "core.dags_are_paused_at_creation": False,
        "core.executor": "LocalExecutor",
        "core.parallelism": 1,  # batch runs take turns anyway, and each starts a JVM
        "database.sql_alchemy_conn": f"sqlite:///{folder / 'airflow.db'}",
        "dag_processor.parsing_processes": 1,
        "dag_processor.print_stats_interval": 0,
        "dag_processor.min_file_process_interval": 600,
        "scheduler.enable_health_check": False,
        "upswell.command": shlex.join([sys.executable, "-P", "-m", "upswell"]),
        "upswell.folder": Path.cwd(),
        "upswell.emr_cluster": "",
        "upswell.pool": POOL,
        "upswell.data_url": settings.data if "://" in settings.data else Path(settings.data).as_uri(),
        "upswell.report_zone": settings.report_zone,
    }
    named = {f"AIRFLOW__{key.replace('.', '__').upper()}": str(value) for key, value in options.items()}
    return named | {
        "AIRFLOW_HOME": str(folder),
        "AIRFLOW_CONFIG": str(folder / "airflow.cfg"),
        "UPSWELL_HOME": str(settings.home),
        # Or Airflow would write its processes' titles over their variables, by which `down` knows them.
        "SPT_NOENV": "1",
    }


def _folder(home: Path) -> Path:
    """Private, because Airflow keeps its signing keys there."""
    folder = home / "airflow"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def _healthy(port: int, *parts: str) -> bool:
    try:
        health = json.loads(fetch_page(f"http://{LOOPBACK}:{port}/api/v2/monitor/health"))
    except OSError:
        return False
    return all(health[part]["status"] == "healthy" for part in parts)
