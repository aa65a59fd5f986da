"""Tables are migrated from their own rows where the archive's messages have expired."""

import re
import shutil
from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake

from batch_layer.runtime import recovery
from batch_layer.runtime.job_state import JobState, load_job_state
from tests.batch_layer.harness import delete, edit, now, post, random_posts
from upswell.core.events import tags
from upswell.core.windows import DAY
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.packing import pack

FIRST_FORMAT = {
    "post_ids": ["post", "time"],
    "runs": pl.exclude("edit"),
    "daily_counts": pl.all(),
    "baselines": pl.all(),
    **dict.fromkeys(("uses", "deleted", "set_aside", "hourly_counts"), pl.exclude("day")),
}


def as_first_format(site):
    data, state = Path(site.settings.data), load_job_state(DeltaCatalog(site.settings))
    rows = {name: site.table(name).select(columns) for name, columns in FIRST_FORMAT.items()}
    for folder in {path for path in data.iterdir() if path.is_dir()} - {data / "messages", data / "starts"}:
        shutil.rmtree(folder)
    for name, table in rows.items():
        write_deltalake(data / name, table)
    kept = "sequence", "offsets", "read_until", "messages", "outcomes", "hours", "banned", "days", "version"
    ids = {name: str(site.delta(name).metadata().id) for name in FIRST_FORMAT.keys() - {"runs", "baselines"}}
    (data / "ledger").write_bytes(pack(JobState(tables=ids, **{name: getattr(state, name) for name in kept})))


@pytest.mark.parametrize("change", ["format", "tag keys"])
def test_counts_and_later_corrections_are_right_after_a_migration(site, no_years, monkeypatch, change):
    at = now() - DAY
    events = random_posts(1, 150, at - 2 * DAY, at)
    turkish = [post("i1", at, "İzmir", "izmir"), post("i2", at, "İZMİR"), post("bare", at)]
    with monkeypatch.context() as before:
        before.setattr(tags, "DOTTED_I", re.compile("never"))
        before.setattr(recovery, "TAG_KEY_VERSION", 1)
        site.send([*events, *turkish, *map(delete, events[:9]), delete(post("unseen", 0))])
        if change == "tag keys":
            site.send([edit(events[20], "İzmir"), edit(events[21]), edit(post("late", 0), "İzmir")])
        site.sender.send([b"junk"])
        site.decide("ban", "u1")
        site.batch()
    assert site.table("daily_counts").filter(pl.col("key").str.ends_with("r"))["key"].n_unique() == 3
    accounts = site.state.messages
    if change == "format":
        as_first_format(site)
    fullest = site.table("messages")["partition"].mode()[0]  # its last message must stay, as in an expiry
    expired = f"topic = '{site.settings.kafka_topic}' AND \"partition\" = '{fullest}' AND \"offset\" < 40"
    site.delta("messages").delete(expired)

    assert "Migrating the tables" in site.batch()
    site.check()
    assert (site.state.messages, site.table("runs").height, site.table("set_aside").height) == (
        accounts,
        2,
        1,
    )
    site.send([*events[:30], *map(delete, events[15:25]), edit(turkish[0], "x"), edit(turkish[2], "y")])
    site.send([post("unseen", at, "no"), post("late", at, "before")])
    assert "Migrating" not in site.batch()
    site.check()
