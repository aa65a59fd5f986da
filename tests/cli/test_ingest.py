import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.support import wait_for
from tests.support.files import Top, write
from tests.support.services.topics import read_topic
from upswell.storage.kafka import ensure_topics

EVENT = {"postId": "p1", "hashtags": ["a"], "timestamp": "2024-03-16T21:30:00Z", "own": {"kept": True}}


def heed_interrupts():
    """A test run in the background inherits an ignored Ctrl-C."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def ingest(settings):
    variables = {
        "HOME": settings.home,
        "KAFKA_SERVERS": settings.kafka_servers,
        "KAFKA_TOPIC": settings.kafka_topic,
    }
    environment = (
        os.environ | {"TERM": "xterm"} | {f"UPSWELL_{name}": str(value) for name, value in variables.items()}
    )
    started = []

    def start(*arguments, stderr=subprocess.PIPE):
        command = [sys.executable, "-m", "upswell", "ingest", *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        started.append(
            subprocess.Popen(command, env=environment, text=True, preexec_fn=heed_interrupts, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_kafka_gets_what_top_counts_and_nothing_private(ingest, settings, tmp_path):
    status = {
        "id": "7",
        "created_at": "2024-03-15T09:00:00Z",
        "account": {"id": "9"},
        "tags": [{"name": "secret"}],
    }
    write(tmp_path / "in/events.jsonl", [EVENT, {"postId": 2, "lang": "?"}])
    write(tmp_path / "in/table.csv", 'Date;Text\n15/03/2024;"#A ""x""\n#b"\n15/03/2024;"#A ""x""\n#b"\n')
    write(
        tmp_path / "in/toots.json",
        [status | {"visibility": "direct"}, status | {"visibility": "public", "tags": []}],
    )
    process = ingest(tmp_path / "in", tmp_path / "in/table.csv")
    said, warned = process.communicate(timeout=120)
    assert (process.returncode, said) == (
        0,
        "Sent 6 posts with 9 hashtags. Skipped 1 record other than public posts.\n",
    )
    assert "events.jsonl, line 2: lang" in warned
    messages = read_topic(settings)
    assert json.dumps(EVENT).encode() in messages
    assert not any(b"secret" in message for message in messages)
    assert Top(write(tmp_path / "sent.jsonl", b"\n".join(messages))).answer == Top(tmp_path / "in").answer


def test_a_file_with_no_times_is_sent_only_with_a_time(ingest, settings, tmp_path):
    path = write(tmp_path / "posts.jsonl", [{"postId": 1, "text": "#a"}])
    refused = ingest(path)
    assert "--default-time" in refused.communicate(timeout=120)[1]
    assert (refused.returncode, read_topic(settings)) == (1, [])
    assert ingest(path, "--default-time", "2024-03-16").wait(120) == 0
    assert [json.loads(message)["timestamp"] for message in read_topic(settings)] == ["1710547200000"]


@pytest.mark.parametrize(("header", "row"), [("", json.dumps(EVENT)), ("id,text\n", "1,#a")])
def test_a_pipe_flows_while_it_stays_open(ingest, settings, header, row):
    ensure_topics(settings)
    process = ingest("-")
    process.stdin.write(header)
    for count in (1, 2):
        print(row, file=process.stdin, flush=True)
        wait_for(lambda count=count: len(read_topic(settings)) == count)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 0
    assert process.stdout.read() == "Sent 2 posts with 2 hashtags.\n"


def test_a_terminal_shows_progress(ingest, tmp_path):
    screen, terminal = pty.openpty()
    process = ingest(write(tmp_path / "events.jsonl", [EVENT] * 3), stderr=terminal)
    os.close(terminal)
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as output:
        while piece := output.read(4096):
            shown += piece
    assert process.wait(120) == 0
    assert b"100%" in shown
    assert b"3 posts" in shown
