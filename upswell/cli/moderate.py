"""`upswell moderate`."""

from __future__ import annotations

import json
from typing import IO, TYPE_CHECKING

import click

from upswell.cli.reading import printable

if TYPE_CHECKING:
    from upswell.core.moderation.decisions import Action, Decision

LISTS = {"blocks": ["block"], "bans": ["ban"], "aliases": ["alias"], "verdicts": ["approve", "reject"]}
note_option = click.option("--note", default="", help="Why, for other moderators.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.group()
def moderate() -> None:
    """Blocks tags, bans authors, sets aliases and reviews held tags.

    \b
    Example:
      upswell moderate block BadTag --note "Slur"

    A shell takes # for the start of a comment, so leave it out or put the tag in quotes.
    """


def _decision_command(action: Action, subject: str, example: str, done: str, summary: str) -> None:
    @moderate.command(action, help=f"{summary}\n\n\b\nExample:\n  upswell moderate {action} {example}")
    @click.argument("subjects", metavar=f"{subject}...", nargs=-1, required=True)
    @note_option
    def command(subjects: tuple[str, ...], note: str) -> None:
        from upswell.core.moderation.decisions import asked

        wanted = [asked(action, subject, note=note) for subject in subjects]
        changed = {decision.about for decision in _decide(wanted)}
        for decision in wanted:
            click.echo(f"{done if decision.about in changed else 'No change'}: {decision.subject}")


_decision_command("block", "TAG", "BadTag", "Blocked", "Shows a tag or search nowhere, in any spelling.")
_decision_command("unblock", "TAG", "BadTag", "Unblocked", "Lifts a block. The tag's counts were kept.")
_decision_command("ban", "USER_ID", "user_17 user_42", "Banned", "Stops counting an author's posts.")
_decision_command("unban", "USER_ID", "user_17", "Unbanned", "Lifts a ban.")
_decision_command("unalias", "TAG", "catala", "Alias removed", "Counts a tag as itself again.")
_decision_command("approve", "TAG", "Eclipse", "Approved", "Lets a held tag trend.")
_decision_command("reject", "TAG", "BuyNow", "Rejected", "Keeps a tag out of trends; its counts stay public.")
_decision_command("reopen", "TAG", "BuyNow", "Reopened", "Takes back an approval or a rejection.")


@moderate.command()
@click.argument("tag")
@click.argument("target")
@note_option
def alias(tag: str, target: str, note: str) -> None:
    """Counts and shows TAG as TARGET.

    \b
    Example:
      upswell moderate alias catala català
    """
    from upswell.core.moderation.decisions import asked

    wanted = asked("alias", tag, target, note)
    _decide([wanted])
    click.echo(f"#{wanted.subject} counts as #{wanted.target}")


@moderate.command("import")
@click.argument("file", type=click.File("rb"))
def import_blocks(file: IO[bytes]) -> None:
    """Blocks the tags in FILE: an export, or one tag a line.

    \b
    Example:
      upswell moderate import blocks.csv
    """
    from upswell.core.moderation.blocklist import read_blocks

    blocks = read_blocks(file.read())
    click.echo(f"Tags read: {len(blocks):,}. Blocks added: {len(_decide(blocks)):,}.")


@moderate.command()
@click.option("-o", "--output", type=click.File("wb", atomic=True), default="-", help="Default: print it.")
def export(output: IO[bytes]) -> None:
    """Writes the blocks as CSV.

    \b
    Example:
      upswell moderate export -o blocks.csv
    """
    from upswell.core.moderation.blocklist import write_blocks

    table = write_blocks(_standing("blocks"))
    output.write(table)


@moderate.command("list")
@click.argument("what", type=click.Choice(list(LISTS)))
@json_option
def list_decisions(what: str, as_json: bool) -> None:
    """Prints the decisions that stand, newest first.

    \b
    Example:
      upswell moderate list blocks
    """
    from upswell.core.windows import iso

    rows = [
        {
            "at": iso(one.at),
            "action": one.action,
            "subject": one.subject,
            "target": one.target,
            "note": one.note,
        }
        for one in _standing(what)
    ]
    lines = [printable("  ".join(filter(None, row.values()))) for row in rows] or [f"No {what}."]
    click.echo(json.dumps(rows, ensure_ascii=False) if as_json else "\n".join(lines))


@moderate.command()
@click.option("--region", help="Only this region. Default: every region and language.")
@click.option("--lang", help="Only this language.")
@json_option
def queue(region: str | None, lang: str | None, as_json: bool) -> None:
    """Prints the tags that are held for review, and why.

    \b
    Example:
      upswell moderate queue --region us-east
    """
    from dataclasses import asdict

    from serving_layer.query.review import read_queue
    from upswell.settings import load_settings

    found = read_queue(load_settings(), region, lang)
    if as_json:
        click.echo(json.dumps([asdict(held) for held in found.held], ensure_ascii=False))
    for held in [] if as_json else found.held:
        name = f"#{held.hashtag}" if held.kind == "post" else f'search "{held.hashtag}"'
        where = f"{held.lang or held.region}, {held.window}"
        click.echo(printable(f"{name}: {held.count:,} uses by {held.authors:,} authors ({where})"))
        click.echo(printable(f"  {held.reason}"))
    if not (as_json or found.held):
        click.echo("Nothing waits for review.")
    if found.scopes_left_out:
        click.echo(
            f"{found.scopes_left_out:,} narrow scopes were not searched; name one with --region.", err=True
        )


def _decide(wanted: list[Decision]) -> list[Decision]:
    from upswell.settings import load_settings
    from upswell.storage.cassandra.store import Store
    from upswell.storage.decisions import decide
    from upswell.storage.kafka import Sender, ensure_topics

    settings = load_settings()
    with Store(settings) as store, Sender(settings) as sender:
        ensure_topics(settings)
        return decide(settings, store, sender, wanted)


def _standing(what: str) -> list[Decision]:
    from upswell.settings import load_settings
    from upswell.storage.cassandra.store import Store
    from upswell.storage.decisions import catch_up, load_decisions
    from upswell.storage.kafka import ensure_topics

    settings = load_settings()
    with Store(settings) as store:
        ensure_topics(settings)
        catch_up(settings, store)
        return load_decisions(store, *LISTS[what])
