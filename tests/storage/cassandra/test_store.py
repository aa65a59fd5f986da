"""Values of any size, on a real Cassandra that refuses large rows as Amazon Keyspaces does."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from cassandra import InvalidRequest

from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings
from upswell.storage.cassandra.store import ROW_BYTES, SCHEMA, SCHEMA_FORMAT, KeyValueTable, Store
from upswell.storage.packing import FORMAT, pack

BLOBS = KeyValueTable("batch_views", "blobs", bytes)
LARGE = 2_500_000


@pytest.fixture(scope="module")
def store(make_secured):
    with Store(make_secured(), 60) as opened:
        yield opened


def execute(store, query, *values):
    table = f"{store._settings.cassandra_keyspace}.{BLOBS.cql_table}"
    return list(store._session.execute(store._session.prepare(query.format(table)), values))


def write_row(store, key, row):
    execute(store, "INSERT INTO {} (name, key, part, value) VALUES ('blobs', ?, '', ?)", key, row)


def chunks(store, key):
    query = "SELECT part, TTL(value) FROM {} WHERE name = 'blobs/chunks' AND key = ?"
    return execute(store, query, f'["{key}", ""]')


def test_this_server_refuses_a_large_row(store):
    with pytest.raises(InvalidRequest, match="column_value_size"):
        write_row(store, "refused", os.urandom(1_000_001))


def test_values_of_every_size_come_back_whole(store):
    overhead = len(pack(os.urandom(ROW_BYTES))) - ROW_BYTES
    sizes = [0, ROW_BYTES - overhead, ROW_BYTES - overhead + 1, LARGE]
    values = {str(size): os.urandom(size) for size in sizes}
    store.put_many(BLOBS, [("sizes", part, value) for part, value in values.items()])
    assert store.parts(BLOBS, "sizes") == values
    assert store.get(BLOBS, "sizes", str(LARGE)) == values[str(LARGE)]


def test_a_long_key_is_stored_short(store):
    long = "🌍" * 600
    for value in (b"small", os.urandom(LARGE)):
        store.put(BLOBS, value, long, long)
        assert (store.get(BLOBS, long, long), store.get(BLOBS, long, f"{long}.")) == (value, None)
    assert (
        max(len(text.encode()) for row in execute(store, "SELECT key, part FROM {}") for text in row) <= 850
    )


def test_replacing_or_deleting_a_value_frees_its_chunks(store):
    for _ in range(3):
        store.put(BLOBS, os.urandom(LARGE), "replaced")
    assert len(chunks(store, "replaced")) == 3
    store.put(BLOBS, b"small", "replaced")
    assert store.get(BLOBS, "replaced") == b"small"
    store.delete(BLOBS, [("replaced", "")])
    assert (store.get(BLOBS, "replaced"), chunks(store, "replaced")) == (None, [])


def test_chunks_expire_after_their_value(store):
    store.put(
        KeyValueTable(BLOBS.cql_table, BLOBS.name, bytes, keep_seconds=100), os.urandom(LARGE), "expiring"
    )
    assert [100 < seconds <= 700 for _, seconds in chunks(store, "expiring")] == [True] * 3


def test_a_reader_beside_two_writers_sees_only_whole_values(store):
    values = [os.urandom(size) for size in (LARGE, LARGE, 1_000_000, 10)]
    store.put(BLOBS, values[0], "raced")

    def write(order):
        for value in order * 4:
            store.put(BLOBS, value, "raced")

    seen = set()
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, values[:3]), pool.submit(write, values[::-1])]
        while not all(writer.done() for writer in writers):
            seen.add(values.index(store.get(BLOBS, "raced")))
    assert [writer.exception() for writer in writers] == [None, None]
    assert len(seen) > 1
    assert store.get(BLOBS, "raced") in (values[2], values[0])


def test_a_read_that_a_write_overtakes_starts_again(store):
    store.put(BLOBS, os.urandom(LARGE), "overtaken")
    row, new = store._row(BLOBS, "overtaken", ""), os.urandom(LARGE)
    store.put(BLOBS, new, "overtaken")
    assert store._whole(BLOBS, "overtaken", "", row) == new


def test_a_write_from_a_slower_clock_leaves_the_standing_value_whole(store, monkeypatch):
    standing = os.urandom(LARGE)
    store.put(BLOBS, standing, "skewed")
    monkeypatch.setattr(store._cluster, "timestamp_generator", lambda: 1)
    store.put(BLOBS, os.urandom(LARGE), "skewed")
    assert store.get(BLOBS, "skewed") == standing


def test_a_lost_chunk_is_an_error(store):
    store.put(BLOBS, os.urandom(LARGE), "damaged")
    query = "DELETE FROM {} WHERE name = 'blobs/chunks' AND key = ? AND part = ?"
    execute(store, query, '["damaged", ""]', chunks(store, "damaged")[1][0])
    with pytest.raises(Unavailable, match="lacks a part of the value blobs damaged"):
        store.get(BLOBS, "damaged")


def test_a_newer_view_is_refused(store):
    write_row(store, "newer", bytes([FORMAT + 1]) + b"anything")
    with pytest.raises(UpswellError, match=f"A stored view has format {FORMAT + 1}.*Upgrade Upswell"):
        store.get(BLOBS, "newer")


def test_a_newer_schema_is_refused_and_left_alone(settings):
    with Store(settings, 60) as later:
        later.put(SCHEMA, SCHEMA_FORMAT + 1)
        execute(later, "DROP TABLE {}")
        with pytest.raises(UpswellError, match=f"schema has format {SCHEMA_FORMAT + 1}.*Upgrade Upswell"):
            Store(settings, 60)
        with pytest.raises(InvalidRequest, match="does not exist"):
            execute(later, "SELECT value FROM {}")


def test_a_name_that_does_not_resolve_is_only_unavailable(monkeypatch):
    def unknown(*_, **__):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    with pytest.raises(Unavailable, match="localhost:1 failed: its name can't be resolved"):
        Store(Settings(cassandra_hosts="localhost:1"))
