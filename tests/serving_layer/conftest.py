import pytest

from tests.support import wait_for
from tests.support.services.api import Stream, serving
from upswell.storage.cassandra.store import Store


@pytest.fixture(scope="session")
def api_settings(make_settings):
    return make_settings()


@pytest.fixture(scope="session")
def api_store(api_settings):
    with Store(api_settings, timeout=60) as store:
        yield store


@pytest.fixture(scope="session")
def api(api_settings, api_store):
    """A client of one `upswell serve` that the tests share, each with scopes and tags of its own."""
    with serving(api_settings) as client:
        wait_for(lambda: client.get("/readyz").is_success)
        yield client


@pytest.fixture(scope="session")
def publish(api, api_store):
    """Publishes live views, and returns the heartbeat once the API has it."""
    stream = Stream(api_store)

    def shown(*views, **changes):
        beat = stream.publish(*views, **changes)
        wait_for(
            lambda: (api.get("/api/v1/status").json()["stream"] or {}).get("messages") == beat.messages,
            every=0.05,
        )
        return beat

    return shown
