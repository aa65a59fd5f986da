"""The jobs' arithmetic and the tables, with no server."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from deltalake import DeltaTable

from batch_layer.aggregate.exact_count import ExactCount
from batch_layer.aggregate.uses import use_parts
from batch_layer.days import date_of, day_of, day_start, hours_of
from batch_layer.runtime.job_state import Hour, JobState
from batch_layer.tables import DELETED, SLOT_COLUMNS, USES
from tests.batch_layer.harness import HereEngine
from upswell.cli.batch import batch
from upswell.core.errors import UpswellError
from upswell.core.scoring.history import SLOT
from upswell.core.windows import DAY, HOUR
from upswell.settings import Settings
from upswell.storage.delta.catalog import FORMAT_PROPERTY, DeltaCatalog
from upswell.storage.delta.table import DataFile


def some_uses(seed, size, span):
    random = np.random.default_rng(seed)
    tags = random.zipf(1.3, size) % 500
    return pl.DataFrame(
        {
            "tag": tags.astype(np.uint64),
            "spelling": [
                f"{letter}{tag}" for letter, tag in zip(random.choice(["t", "T"], size), tags, strict=True)
            ],
            "author": random.integers(0, 40, size).astype(np.uint64) << np.uint64(40),
            "time": random.integers(0, span, size),
            "search": np.zeros(size, bool),
            "region": pl.Series([None, "a", "a/b"]).gather(random.integers(0, 3, size)),
            "lang": pl.Series([None], dtype=pl.String).gather(np.zeros(size, int)),
        }
    )


def plain_hours(uses):
    timed, authors = (
        uses.with_columns(hour=pl.col("time") // HOUR * HOUR),
        pl.col("author").n_unique().alias("authors"),
    )
    slots = timed.group_by("tag", "hour", pl.col("time") // SLOT).agg(authors, count=pl.len())
    hours = slots.group_by("tag", "hour").agg(
        pl.sum("count"),
        slot_squares=pl.col("count").pow(2).sum(),
        slot_authors=pl.sum("authors"),
        slot_peak=pl.max("authors"),
    )
    return hours.join(timed.group_by("tag", "hour").agg(authors), ["tag", "hour"])


@pytest.mark.parametrize("spare_bits", [0, 16])
def test_hours_agree_with_plain_grouping(spare_bits, monkeypatch):
    """With spare bits a use no longer fits one integer, as in a shard of very many tags and scopes."""
    monkeypatch.setattr("upswell.core.counting.KEY_BITS", 63 - 3 * spare_bits)
    uses = some_uses(spare_bits, 5_000, 3 * HOUR)
    times = uses["time"].to_numpy()
    levels = ExactCount(uses).cells(times // HOUR, (times % HOUR // SLOT).astype(np.uint8))
    found = pl.concat(levels).with_columns(hour=pl.col("period") * HOUR)
    columns = "tag", "hour", "count", "authors", *SLOT_COLUMNS
    regions = {"global": uses, "region:a": uses.drop_nulls("region"), "region:a/b": uses.filter(region="a/b")}
    for scope, rows in regions.items():
        assert sorted(found.filter(scope=scope).select(columns).rows()) == sorted(
            plain_hours(rows).select(columns).rows()
        )
    modes = uses.group_by("tag", hour=pl.col("time") // HOUR * HOUR).agg(pl.col("spelling").mode().min())
    assert sorted(found.filter(scope="global").select("tag", "hour", "hashtag").rows()) == sorted(
        modes.rows()
    )


@pytest.mark.parametrize(
    ("zone", "start", "hours"),
    [
        ("Asia/Kolkata", "2024-03-10T00:00+05:30", 25),  # 24 hours, of which two are halves
        ("America/New_York", "2024-03-10T00:00-05:00", 23),
        ("America/Havana", "2024-03-10T01:00-04:00", 23),  # this day has no midnight
        ("Pacific/Kiritimati", "2024-03-10T00:00+14:00", 24),
    ],
)
def test_a_day_of_the_reporting_zone(zone, start, hours):
    moment = int(datetime.fromisoformat(start).timestamp()) * 1000
    day = day_of(moment, zone)
    assert (str(date_of(day)), day_start(day, zone), day_of(moment - 1, zone)) == (
        start[:10],
        moment,
        day - 1,
    )
    assert len(hours_of(day, zone)) == hours


def test_an_hour_of_a_backfill_is_read_by_one_task(tmp_path, monkeypatch):
    files = [DataFile(str(number), 1_000_000, 0, 0, 365 * DAY) for number in range(30)]
    monkeypatch.setattr(DeltaCatalog, "files", lambda _, table: files if table is USES else [])
    catalog = DeltaCatalog(Settings(home=tmp_path))
    job_state = JobState(hours={time: Hour(uses=3_400) for time in range(0, 365 * DAY, HOUR)})
    first, last = (0, HOUR), (364 * DAY, 364 * DAY + HOUR)
    assert [part.files for part in use_parts(catalog, [last], HereEngine(), job_state=job_state)] == [files]
    # A task also reads what lies between its stretches.
    assert len(use_parts(catalog, [first, last], HereEngine(), job_state=job_state)) == 30


def test_a_commit_is_made_once_and_a_newer_format_is_refused(tmp_path):
    catalog = DeltaCatalog(Settings(home=tmp_path / "a folder, 100% [odd]"))
    catalog.open(DELETED)
    files = catalog.write(DELETED, pl.DataFrame({"time": [0, 20_000 * DAY + 1], "post": [-1, 2]}))
    for _ in range(2):
        catalog.commit(DELETED, files, sequence=1)
    assert (catalog.files(DELETED), catalog.open(DELETED).version()) == (files, 1)
    assert catalog.read(DELETED, files, low=1).rows() == [(20_000 * DAY + 1, 2)]

    DeltaTable(catalog.location(DELETED)).alter.set_table_properties(
        {FORMAT_PROPERTY: "3"}, raise_if_not_exists=False
    )
    with pytest.raises(UpswellError, match="has format 3"):
        catalog.files(DELETED)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("weekly", "'weekly' is not one of"),
        ("daily --from 2024-02-30", "is not a day such as"),
        ("daily --from 2024-02-02 --to 2024-02-01", "--from is later than --to"),
        ("daily --to 2024-02-01", "--to needs --from"),
        ("daily --from 9000-01-01", "in the future"),
        ("--recount", "goes with the step rebuild"),
    ],
)
def test_wrong_usage_is_named(arguments, message, tmp_path):
    result = CliRunner().invoke(batch, arguments.split(), env={"UPSWELL_HOME": str(tmp_path)})
    assert (result.exit_code, message in result.output) == (2, True)


def test_a_table_whose_rows_are_not_just_its_files_is_refused(tmp_path):
    catalog = DeltaCatalog(Settings(home=tmp_path))
    catalog.open(DELETED).alter.set_table_properties({"delta.enableDeletionVectors": "true"})
    with pytest.raises(UpswellError, match="deletionVectors"):
        catalog.files(DELETED)
