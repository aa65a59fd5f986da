"""What a bystander could read while Upswell runs, as pairs of a place and its text."""

from contextlib import suppress

import httpx
import psutil

PAGES = ["environment/", "jobs/", "stages/", "SQL/", "StreamingQuery/"]
LISTS = ["environment", "allexecutors", "jobs", "stages", "sql?details=true&planDescription=true&length=200"]


def spark_ui(url):
    with httpx.Client(base_url=url, timeout=120) as client:
        application = client.get("api/v1/applications").json()[0]["id"]
        for path in [*PAGES, *(f"api/v1/applications/{application}/{name}" for name in LISTS)]:
            yield f"Spark UI {path}", client.get(path).raise_for_status().text


def command_lines(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            yield f"command line of {process.name()}", " ".join(process.cmdline())


def files(paths):
    for path in paths:
        with suppress(FileNotFoundError, IsADirectoryError):
            yield str(path), path.read_text(errors="replace")


def showing(secrets, places):
    return [place for place, text in places if any(secret in text for secret in secrets)]
