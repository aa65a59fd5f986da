"""What an hourly run reads follows its hour, and not the history: on a disk and on S3."""

import random
from collections import Counter
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from batch_layer.archive import reading
from batch_layer.index import hash_index
from batch_layer.ingest import messages
from batch_layer.tables import DERIVED, MESSAGES
from tests.batch_layer.harness import Installation, delete, edit, now, post
from upswell.core.windows import DAY, HOUR, floor
from upswell.storage.delta.catalog import DeltaCatalog, overlapping
from upswell.storage.delta.table import HIGHEST, LOWEST

HOUR_POSTS = 1_200
# A history as dense as the new hour would take minutes. What matters here is that it grows.
EARLIER_POSTS = 20


@pytest.fixture
def meter(monkeypatch):
    """Rows and bytes of every data file, index range and message that is read. Files count whole."""
    read = Counter()

    def files(catalog, table, files, low=LOWEST, high=HIGHEST, *more, **options):
        for file in overlapping(files, low, high):
            read.update(rows=file.rows, bytes=file.size)
        return read_files(catalog, table, files, low, high, *more, **options)

    def items(index, catalog, file, kind, starts, ends):
        found, at = read_items(index, catalog, file, kind, starts, ends)
        read.update(rows=len(found), bytes=found.nbytes)
        return found, at

    def archived(catalog, part):
        system, root = catalog.filesystem()
        layout = pq.read_metadata(f"{root}/messages/{part.path}", filesystem=system)
        read.update(rows=layout.num_rows, bytes=system.get_file_info(f"{root}/messages/{part.path}").size)
        return reading.read_messages(catalog, part)

    read_files, read_items = DeltaCatalog.read, hash_index.HashIndex._items
    monkeypatch.setattr(DeltaCatalog, "read", files)
    monkeypatch.setattr(hash_index.HashIndex, "_items", items)
    monkeypatch.setattr(messages, "read_messages", archived)
    return read


def one_hour(settings, days, meter, monkeypatch):
    """What the hour's run reads, and the rows and bytes that the hour itself adds to the tables."""
    chance, hour = random.Random(days), floor(now(), DAY) - DAY + 8 * HOUR

    def posts(first, times):
        tags = [f"t{n}" for n in range(8)]
        return [
            post(
                first + n,
                at,
                *chance.sample(tags, 2),
                userId=f"u{chance.randrange(10)}" if at < hour else f"v{n}",
            )
            for n, at in enumerate(times)
        ]

    def own():
        listings = [DeltaCatalog(settings).listing(table) for table in (MESSAGES, *DERIVED)]
        return Counter(
            rows=sum(one["rows"].sum() for one in listings), bytes=sum(one["size"].sum() for one in listings)
        )

    with closing(Installation(settings)) as site:
        site.archive_here()
        history = posts(10**6, range(hour - days * DAY, hour, HOUR // EARLIER_POSTS))
        site.send(history)
        monkeypatch.setattr("upswell.clock.now", lambda: hour + 1)
        site.batch()
        before, old = own(), chance.sample(history, 2 * HOUR_POSTS // 300)
        site.send(posts(2 * 10**6, range(hour, hour + HOUR, HOUR // HOUR_POSTS)))
        site.send([*map(delete, old[::2]), *(edit(event, "t0") for event in old[1::2])])
        site.send(
            posts(3 * 10**6, [chance.randrange(hour - days * DAY, hour) for _ in range(HOUR_POSTS // 300)])
        )
        monkeypatch.setattr("upswell.clock.now", lambda: hour + HOUR + 1)
        meter.clear()
        site.batch()
        return meter.copy(), own() - before


@pytest.mark.parametrize("store", ["disk", "s3"])
def test_an_hour_reads_as_much_on_thirty_days_as_on_two(
    store, make_settings, large, meter, monkeypatch, request
):
    monkeypatch.setattr(
        "batch_layer.publish.views.write_baselines", lambda *_: False
    )  # they have their own clock
    where = request.getfixturevalue("bucket") if store == "s3" else dict
    (short, _), (long, own) = (
        one_hour(make_settings(**where()), days, meter, monkeypatch) for days in (2, 30)
    )
    print(f"2 days: {short}, 30 days: {long}, the hour's own: {own}")
    for measure in ("rows", "bytes"):
        assert long[measure] <= 1.2 * short[measure]
        assert long[measure] <= 3 * own[measure]
