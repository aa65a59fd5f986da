"""Mutual exclusion among all processes that share the tables: a file lock on a disk, a lease on S3."""

import random
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from upswell.core.errors import Unavailable
from upswell.settings import Settings
from upswell.storage.cassandra.store import KeyValueTable, Store
from upswell.storage.files import filesystem

LEASE_SECONDS = 30
LEASES = KeyValueTable("state", "lease", int, LEASE_SECONDS)  # key: the lock's name; part: who claims it


class _Lease:
    """A bucket has no locks. A claimant writes its name to Cassandra, and wins if it then reads no other."""

    def __init__(self, settings: Settings, name: str) -> None:
        if settings.cassandra_consistency == "LOCAL_ONE":  # two claimants could each ask another node
            settings = settings.model_copy(update={"cassandra_consistency": "LOCAL_QUORUM"})
        self._settings, self._name, self._holder = settings, name, secrets.token_hex(8)
        self._released = threading.Event()
        self._renewed = 0.0

    def claim(self) -> bool:
        with Store(self._settings) as store:
            if store.parts(LEASES, self._name):
                return False
            self._renew(store)
            if len(store.parts(LEASES, self._name)) > 1:
                store.delete(LEASES, [(self._name, self._holder)])
                return False
        self._keeper = threading.Thread(target=self._keep, args=[Store(self._settings)], daemon=True)
        self._keeper.start()
        return True

    def taken(self) -> bool:
        with Store(self._settings) as store:
            return bool(store.parts(LEASES, self._name))

    def confirm(self) -> None:
        if time.time() - self._renewed > LEASE_SECONDS * 2 / 3:
            raise Unavailable("Cassandra was out of reach for so long that another run may have begun.")

    def release(self) -> None:
        self._released.set()
        self._keeper.join()

    def _renew(self, store: Store) -> None:
        asked = time.time()
        store.put(LEASES, 1, self._name, self._holder)
        self._renewed = asked

    def _keep(self, store: Store) -> None:
        with store, suppress(Unavailable):
            while not self._released.wait(LEASE_SECONDS / 10):
                self.confirm()
                with suppress(Unavailable):
                    self._renew(store)
            store.delete(LEASES, [(self._name, self._holder)])


class _LockFile:
    """The system frees it as soon as its holder dies."""

    def __init__(self, path: str) -> None:
        self._lock = FileLock(path, thread_local=False)

    def claim(self) -> bool:
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        return True

    def taken(self) -> bool:
        if not self.claim():
            return True
        self.release()
        return False

    def confirm(self) -> None:
        """It can't be lost."""

    def release(self) -> None:
        self._lock.release()


Lock = _Lease | _LockFile


def named_lock(settings: Settings, name: str) -> Lock:
    if settings.data.startswith("s3://"):
        return _Lease(settings, name)
    return _LockFile(f"{filesystem(settings)[1]}/{name}.lock")


def claim_within(lock: Lock, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not lock.claim():
        if time.monotonic() >= deadline:
            return False
        time.sleep(random.uniform(0.2, 0.6))
    return True


@contextmanager
def run_lock(settings: Settings, say: Callable[[str], None] = lambda _: None) -> Iterator[Lock]:
    """Held by whatever writes batch's tables or views. Waits for the holder before it."""
    lock = named_lock(settings, "batch")
    if not lock.claim():
        say("Waiting for the batch run that is under way.")
        claim_within(lock, float("inf"))
    try:
        yield lock
    finally:
        lock.release()
