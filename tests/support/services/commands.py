from tests.support.services.platform import Platform


def commands(settings):
    """The `upswell` command with these settings, and no `upswell up`."""
    names = "kafka_servers", "kafka_topic", "cassandra_hosts", "cassandra_keyspace", "report_zone"
    return Platform(settings.home, **{name: getattr(settings, name) for name in names})
