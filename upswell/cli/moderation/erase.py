"""`upswell erase`."""

import time

import click

from upswell.cli.files.reading import printable
from upswell.cli.moderation.deciding import connected, signature

STREAM_SECONDS = 300


@click.command()
@click.argument("user_ids", metavar="USER_ID...", nargs=-1, required=True)
@click.option("--no-wait", is_flag=True, help="Only record the erasure. The next batch run carries it out.")
def erase(user_ids: tuple[str, ...], no_wait: bool) -> None:
    """Erases users: their messages, text and ids leave every table, and all counts are corrected.

    It can't be undone. It is safe while Upswell runs, and safe to repeat. It reads the whole archive, so name
    all the users in one command.

    \b
    Example:
      upswell erase user_17 user_42
    """
    from upswell.core.errors import Unavailable
    from upswell.core.windows import iso
    from upswell.core.wording import counted
    from upswell.storage import erasures
    from upswell.storage.kafka import Sender

    with connected() as (settings, store):
        with Sender(settings) as sender:
            erasures.request(settings, store, sender, user_ids, signature())
        if no_wait:
            click.echo("Recorded. The next batch run erases them.")
            return
        from batch_layer.pipeline import run_batch

        run_batch(settings, say=lambda line: click.echo(line, err=True))
        deadline = time.monotonic() + STREAM_SECONDS
        while erasures.stream_is_at_work(store) and time.monotonic() < deadline:
            time.sleep(0.5)
        found = {user: one for user in user_ids if (one := erasures.status(settings, store, user))}

    for user, one in found.items():
        removed = f"{counted(one.messages, 'message')}, {counted(one.posts, 'post')} among them"
        click.echo(
            printable(f"{user}: erased {removed}, and the id in {counted(one.decisions, 'decision')}.")
        )
    if expiry := next(iter(found.values())).kafka_expires_at:
        click.echo(f"Kafka's own copy expires by {iso(expiry)}. Until then, a replay of it skips them.")
    else:
        click.echo(
            f"Kafka names no time by which {settings.kafka_topic} drops its own copy. A replay skips them."
        )
    if not all(one.stream_done for one in found.values()):
        raise Unavailable(
            "The stream has yet to drop its old state. It does so as soon as it runs and has caught up."
        )
