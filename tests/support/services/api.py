"""A real `upswell serve`, and views for it that are written straight into Cassandra."""

import socket
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

import httpx
import numpy as np
from msgspec.structs import replace

from tests.support import wait_for
from tests.support.services.platform import Platform
from upswell.core.candidates import Candidates
from upswell.core.events.tags import tag_hash
from upswell.core.live_pages import LIVE_FORMAT, Figures, Points, View
from upswell.core.scoring.signals import SHAPE
from upswell.core.views import Heartbeat
from upswell.core.windows import WINDOWS
from upswell.storage.cassandra.live import VIEWS, view_address
from upswell.storage.cassandra.live_v1 import LiveView, as_page
from upswell.storage.cassandra.views import HEARTBEAT, LIVE_SCOPES
from upswell.storage.packing import pack

INGEST_TOKEN, ADMIN_TOKEN = "ingest-token-of-the-tests", "admin-token-of-the-tests"
INGEST, ADMIN = ({"Authorization": f"Bearer {token}"} for token in (INGEST_TOKEN, ADMIN_TOKEN))
GENERATION = "tests"


def now():
    return time.time_ns() // 1_000_000


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@contextmanager
def serving(settings, **changes):
    """Yields an HTTP client of the server, with its `.log` file."""
    names = "kafka_servers", "kafka_topic", "cassandra_hosts", "cassandra_keyspace"
    given = {name: getattr(settings, name) for name in names}
    given |= {"port": free_port(), "ingest_token": INGEST_TOKEN, "admin_token": ADMIN_TOKEN} | changes
    installation, log = Platform(settings.home, **given), settings.home / f"api-{given['port']}.log"
    with (
        log.open("w") as output,
        httpx.Client(base_url=f"http://127.0.0.1:{given['port']}", timeout=120) as client,
    ):
        process = subprocess.Popen(
            installation.command("serve"), env=installation.env, stdout=output, stderr=output
        )

        def answers():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return client.get("/healthz").is_success

        try:
            wait_for(answers)
            client.log = log
            yield client
        finally:
            process.terminate()
            process.wait(60)
    assert process.returncode == 0 and "Traceback" not in log.read_text(), log.read_text()


def tag_hashes(names):
    return np.array([tag_hash(name) for name in names], np.uint64)


def candidates(counts):
    """Takes name → posts, or name → (posts, authors)."""
    pairs = [count if isinstance(count, tuple) else (count, count) for count in counts.values()]
    posts, authors = np.array(pairs, np.int64).reshape(-1, 2).T
    shape = np.zeros((len(counts), len(SHAPE)), np.float32)
    return Candidates(
        tag_hashes(counts),
        list(counts),
        posts,
        posts,
        authors,
        posts // 2,
        posts * 1.0,
        shape,
        0,
        int(posts.sum()),
    )


def joined_pages(pages):
    """Pages of one scope each, as one page."""
    starts = np.cumsum([0, *(len(page.figures.tags) for page in pages)])

    def joined(parts, name, axis):
        return np.concatenate([getattr(part, name) for part in parts], axis)

    figures = [page.figures for page in pages]
    by_scope = ("scopes", "ids", "totals", "ceilings", "gained", "missed", "admitted_at", "has_authors")
    points = [
        replace(page.points, rows=page.points.rows + start)
        for page, start in zip(pages, starts, strict=False)
    ]
    return replace(
        pages[-1],
        **{name: joined(pages, name, -1) for name in (*by_scope, "name_sizes")},
        offsets=starts,
        figures=Figures(*(joined(figures, name, int(name != "tags")) for name in Figures.__struct_fields__)),
        text=[b"".join(texts) for texts in zip(*(page.text for page in pages), strict=True)],
        points=Points(*(joined(points, name, 0) for name in Points.__struct_fields__)),
    )


class Stream:
    """Publishes as the speed layer does. All posts are of the bucket that is open."""

    def __init__(self, store):
        self.store, self.sequence, self.scopes, self.pages = store, 0, set(), defaultdict(dict)

    def publish(self, scopes, since_cutoff=None, **changes):
        """Takes each scope's `Candidates`, or what `candidates` makes them of."""
        moment, beat = changes.pop("computed_at", now()), Heartbeat(GENERATION, 0, 0, 0, format=LIVE_FORMAT)
        for scope, counts in scopes.items():
            found = counts if isinstance(counts, Candidates) else candidates(counts)
            view, key = (
                LiveView(moment, dict.fromkeys(WINDOWS, found), since_cutoff),
                view_address(beat, scope),
            )
            self.pages[key].pop(scope, None)
            self.pages[key][scope] = as_page(scope, view, None, len(SHAPE))
            page = pack(joined_pages(list(self.pages[key].values())))
            self.store.put(VIEWS, View(moment, since_cutoff and since_cutoff.cutoff, 0, [page]), key)
        self.scopes |= set(scopes)
        self.store.put(LIVE_SCOPES, sorted(self.scopes), GENERATION)
        self.sequence += 1
        counters = dict.fromkeys(("uses", "repeats", "set_aside", "lag", "seconds", "refused_scope_count"), 0)
        usual = counters | {"read_until": moment, "cutoff": None, "gaps": [], "refused_scopes": []}
        heartbeat = Heartbeat(
            GENERATION,
            self.sequence,
            moment,
            messages=self.sequence,
            scopes=len(self.scopes),
            format=LIVE_FORMAT,
            **usual | changes,
        )
        self.store.put(HEARTBEAT, heartbeat)
        return heartbeat


class Cable:
    """Relays a port of its own to a server, and can be pulled."""

    def __init__(self, server):
        host, port = server.split(":")
        self._server, self._open, self.plugged = (host, int(port)), [], True
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def pull(self):
        self.plugged = False
        while self._open:
            with suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._open.append(self._listener)
        self.pull()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if not self.plugged:
                    near.close()
                    continue
                far = socket.create_connection(self._server)
                self._open += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    @staticmethod
    def _relay(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
