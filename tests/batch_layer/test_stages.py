import pytest

from batch_layer.checks import CheckFailed
from batch_layer.runtime import heartbeat
from batch_layer.stages import check_stage, publish_stage
from batch_layer.tables import USES
from tests.batch_layer.harness import now, post
from tests.support import wait_for
from tests.support.services.commands import commands
from upswell.core.windows import HOUR
from upswell.storage.cassandra.reports import BATCH_RUN
from upswell.storage.delta.catalog import DeltaCatalog
from upswell.storage.locks import run_lock


def test_views_are_published_only_by_the_last_stage_and_an_asset_fires_once(site):
    site.send([post(n, now() - 2 * HOUR, "a") for n in range(3)])
    site.batch("hourly", staged=True)
    assert (check_stage(site.settings, "hourly", print)["counted"], site.state) == (3, None)
    asset = publish_stage(site.settings, "hourly", print)
    assert (asset["changed"], asset["rows"], site.recent().totals.sum()) == (True, 1, 3)
    site.batch("hourly", staged=True)
    assert not publish_stage(site.settings, "hourly", print)["changed"]


def test_a_check_that_fails_while_counting_fails_the_check_stage_with_its_figures(site):
    at, said = now() - 2 * HOUR, []
    site.send([post(1, at, "a")])
    site.batch("hourly")
    good, catalog = site.state, DeltaCatalog(site.settings)
    catalog.append(USES, catalog.read(USES, catalog.files(USES)))
    site.send([post(2, at, "a")])
    site.batch("hourly", staged=True)
    for stage in (check_stage, publish_stage):
        with pytest.raises(CheckFailed, match=r"3 uses in the hour .* should be 2"):
            stage(site.settings, "hourly", said.append)
    assert ("rows in uses: 3 of 2" in said, site.state) == (True, good)


def test_a_timeout_ends_the_run(settings):
    with run_lock(settings):
        done = commands(settings).run("batch", "--timeout", 1, check=False)
    assert (done.returncode, "stopped after 1 second" in done.stderr) == (1, True)


def test_a_long_run_says_what_it_is_doing_until_it_ends(site, monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.01)
    with heartbeat.heartbeat(site.settings, "upswell batch", print) as say:
        say("Counting.")
        wait_for(lambda: (run := site.store.get(BATCH_RUN)) and run.doing == "Counting.")
    assert site.store.get(BATCH_RUN) is None
