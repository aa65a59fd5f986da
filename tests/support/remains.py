"""A byte search of all that an installation stores, with Parquet and packed values unpacked."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from upswell.storage.cassandra.client import cassandra_client

ZSTANDARD = b"\x28\xb5\x2f\xfd"


def remains(settings, needles):
    """Folder of the data, or table of Cassandra → the files or rows that hold one of these, in any case."""
    found, root = defaultdict(list), Path(settings.data)

    def search(place, name, content):
        if any(needle in content or needle in content.lower() for needle in needles):
            found[place].append(name)

    for file in root.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            search(file.relative_to(root).parts[0], str(file), _unpacked(file.read_bytes()))
    with cassandra_client(settings, 60) as cluster:
        session, keyspace = cluster.connect(), settings.cassandra_keyspace
        for (table,) in session.execute(
            "SELECT table_name FROM system_schema.tables WHERE keyspace_name = %s", [keyspace]
        ):
            for name, key, part, value in session.execute(
                f"SELECT name, key, part, value FROM {keyspace}.{table}"
            ):
                search(table, (name, key, part), (key + part).encode() + _unpacked(value))
    return dict(found)


def _unpacked(content):
    parts = [content]
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        for column in pq.read_table(pa.BufferReader(content)).columns:
            parts += [buffer.to_pybytes() for chunk in column.chunks for buffer in chunk.buffers() if buffer]
    for frame in content.split(ZSTANDARD)[1:]:
        with suppress(zstandard.ZstdError):
            parts.append(zstandard.ZstdDecompressor().decompressobj().decompress(ZSTANDARD + frame))
    return b"".join(parts)
