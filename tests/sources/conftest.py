import pytest

from tests.sources.topics import create_topic, delete_topic, mock_registry
from upswell.settings import Settings


@pytest.fixture
def registry():
    with mock_registry() as running:
        yield running


@pytest.fixture
def connected(settings, registry):
    """Makes settings with a source topic of three partitions, which exists."""
    name = f"{settings.kafka_topic}-theirs"
    create_topic(settings, name, 3, {"cleanup.policy": "compact"})
    own = {"source_topic": name, "source_schema_registry": registry.url}
    yield lambda **changes: Settings(**dict(settings) | own | changes)
    delete_topic(settings, name)
