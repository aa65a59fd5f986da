import pytest


@pytest.fixture
def site(settings, spark, monkeypatch):
    """An installation whose archive runs. Its jobs are cut small, so that a few posts make many shards."""
    from batch_layer.archive import query as archive
    from batch_layer.runtime import engine
    from tests.batch_layer.harness import Installation

    monkeypatch.setattr(archive, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(engine, "FEW_ROWS", 20)
    installation = Installation(settings, spark)
    installation.start_archive()
    yield installation
    installation.close()
