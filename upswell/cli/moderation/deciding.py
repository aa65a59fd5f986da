"""What the commands that make or read decisions share."""

from __future__ import annotations

import getpass
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from upswell.cli.files.reading import printable

if TYPE_CHECKING:
    from upswell.core.moderation.decisions import Decision
    from upswell.settings import Settings
    from upswell.storage.cassandra.store import Store

note_option = click.option("--note", default="", help="Why, for other moderators.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@contextmanager
def connected() -> Iterator[tuple[Settings, Store]]:
    """With all of Kafka's decisions copied to the store."""
    from upswell.settings import load_settings
    from upswell.storage.cassandra.store import Store
    from upswell.storage.decisions import catch_up
    from upswell.storage.kafka import ensure_topics

    settings = load_settings()
    with Store(settings) as store:
        ensure_topics(settings)
        catch_up(settings, store)
        yield settings, store


def signature() -> str:
    """Whoever can run the commands holds the servers' own credentials, and needs no token."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return f"{getpass.getuser()} (command line)"
    return "command line"


def record(wanted: list[Decision], warn: bool = False) -> list[Decision]:
    from upswell.core.moderation.decisions import side_effect
    from upswell.storage.decisions import decide, load_standing
    from upswell.storage.kafka import Sender

    with connected() as (settings, store), Sender(settings) as sender:
        made = decide(settings, store, sender, wanted, signature())
        latest = load_standing(store)
    for warning in {side_effect(decision, latest) for decision in wanted if warn}:
        if warning:
            click.echo(printable(warning), err=True)
    return made
