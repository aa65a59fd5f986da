import pytest


@pytest.fixture
def shards(tmp_path):
    from tests.support.shards import Shards

    return Shards(tmp_path)
