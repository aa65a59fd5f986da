"""Commits are atomic across tables, and fenced."""

import itertools
import shutil
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from batch_layer.runtime import job_state
from batch_layer.tables import OF_BATCH
from tests.batch_layer.harness import Installation, delete, edit, now, post
from upswell.core.errors import Superseded
from upswell.core.windows import DAY, HOUR, floor
from upswell.storage.cassandra.store import Store
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.files import create_file

WRITES = {"state": (job_state, "create_file"), "table": (DeltaCatalog, "commit"), "view": (Store, "put_many")}


class Crash(BaseException):
    pass


def before_write(monkeypatch, action, *kinds):
    def watched(write):
        return lambda *args, **options: action() or write(*args, **options)

    for owner, name in (WRITES[kind] for kind in kinds):
        monkeypatch.setattr(owner, name, watched(getattr(owner, name)))


def with_a_run_owed(site):
    hour = floor(now(), DAY) - DAY
    simple = [post(n, hour + n * HOUR, f"t{n % 3}", "all", userId=f"u{n % 9}") for n in range(20)]
    site.send(simple)
    site.batch()
    site.send([post("new", hour, "t1"), simple[0], delete(simple[1]), edit(simple[3], "t9")])
    site.sender.send([b"junk"])
    site.decide("ban", "u2")
    site.query.catch_up()


def test_a_crash_at_any_write_changes_nothing(site, large, monkeypatch, tmp_path):
    monkeypatch.setattr("batch_layer.publish.views.write_baselines", lambda *_: False)
    with_a_run_owed(site)
    data, left = Path(site.settings.data), [0]
    shutil.copytree(data, tmp_path / "before")
    store = site.store
    keyspace = f"{site.settings.cassandra_keyspace}"
    rows = {
        name: list(store._session.execute(f"SELECT name, key, part, value FROM {keyspace}.{name}"))
        for name in ("state", "reports", "batch_views")
    }

    def restore():
        shutil.rmtree(data)
        shutil.copytree(tmp_path / "before", data)
        for name, saved in rows.items():
            for row in saved:
                store._session.execute(store._statements[name, "put"], (*row, 0))

    def crash():
        left[0] -= 1
        if not left[0]:
            raise Crash

    before_write(monkeypatch, crash, *WRITES)
    for point in itertools.count(2, 2):
        restore()
        left[0] = point
        try:
            site.batch()
        except Crash:
            assert site.recent() is not None
        else:
            break
        site.batch()
        site.check_views()
        assert (sum(site.state.messages.values()), site.table("set_aside").height) == (25, 1)
    assert point > 15


def test_a_name_is_created_once_on_s3(bucket):
    where = bucket()
    assert [create_file(where["data_url"], where["s3_endpoint"], "a/b", text) for text in (b"1", b"2")] == [
        True,
        False,
    ]


@pytest.mark.parametrize(("kind", "pause"), [("state", 2), ("table", 1), ("view", 6)])
def test_a_paused_run_that_wakes_after_its_successor_commits_nothing(
    make_settings, bucket, no_years, monkeypatch, kind, pause
):
    """Its lease has run out, but it has not noticed, so nothing but the fence stands in its way."""
    with closing(Installation(make_settings(**bucket()))) as site:
        site.archive_here()
        monkeypatch.setattr(
            "batch_layer.pipeline.run_lock", lambda *_: nullcontext(SimpleNamespace(confirm=lambda: None))
        )
        with_a_run_owed(site)
        writes, after = itertools.count(1), []

        def everything():
            sequence = job_state.load_job_state(DeltaCatalog(site.settings)).sequence
            return site.state, sequence, [site.delta(table.name).version() for table in OF_BATCH]

        def successor():
            if next(writes) == pause:
                site.send([post("later", now() - DAY, "t1")])
                site.batch()
                after.append(everything())

        before_write(monkeypatch, successor, kind)
        with pytest.raises(Superseded):
            site.batch()
        assert [everything()] == after
        site.check()
