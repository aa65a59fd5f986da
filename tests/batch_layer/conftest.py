import uuid
from contextlib import closing

import pytest


@pytest.fixture
def site(settings, monkeypatch):
    """An installation whose jobs are cut small, so that a few hundred posts make several shards."""
    from batch_layer.runtime import engine
    from tests.batch_layer.harness import Installation

    monkeypatch.setattr(engine, "FEW_ROWS", 200)
    with closing(Installation(settings)) as installation:
        installation.archive_here()
        yield installation


@pytest.fixture
def large(monkeypatch):
    """Makes any installation one that is too large to count again."""
    monkeypatch.setattr("batch_layer.aggregate.backlog.CHEAP_USES", 0)
    monkeypatch.setattr("batch_layer.aggregate.backlog.FAIR_SHARE", 0.5)
    monkeypatch.setattr("batch_layer.pipeline.publish_years", lambda *_: None)


@pytest.fixture
def no_years(monkeypatch):
    monkeypatch.setattr("batch_layer.pipeline.publish_years", lambda *_: None)


@pytest.fixture(scope="package")
def bucket(tmp_path_factory):
    """Makes the settings of a new folder in an S3 store on loopback."""
    from benchmarks.cluster.bucket import CREDENTIALS, start_bucket
    from tests.support.services.servers import Processes
    from upswell.local.services.ports import Ports
    from upswell.settings import Settings

    cache = Settings().cache
    with pytest.MonkeyPatch.context() as patch, Processes(tmp_path_factory.mktemp("s3")) as processes:
        for name, value in CREDENTIALS.items():
            patch.setenv(name, value)
        where = start_bucket(processes, cache, Ports(cache))
        yield lambda: where | {"data_url": f"{where['data_url']}-{uuid.uuid4().hex}"}
