"""`upswell moderate`."""

from __future__ import annotations

import json
from typing import IO, TYPE_CHECKING

import click

from upswell.cli.files.reading import printable
from upswell.cli.moderation import review
from upswell.cli.moderation.deciding import connected, json_option, note_option, record

if TYPE_CHECKING:
    from upswell.core.moderation.decisions import Action, Decision

LISTS = {"blocks": ["block"], "bans": ["ban"], "aliases": ["alias"], "verdicts": ["approve", "reject"]}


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
        from upswell.core.moderation.decisions import typed

        wanted = [typed(action, subject, note=note) for subject in subjects]
        changed = {decision.about for decision in record(wanted, warn=True)}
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
    from upswell.core.moderation.decisions import typed

    wanted = typed("alias", tag, target, note)
    record([wanted], warn=True)
    click.echo(f"#{wanted.subject} counts as #{wanted.target}")


@moderate.command("import")
@click.argument("file", type=click.File("rb"))
def import_blocks(file: IO[bytes]) -> None:
    """Blocks the tags in FILE: an export, or one tag a line.

    \b
    Example:
      upswell moderate import blocks.csv
    """
    from upswell.core.moderation.blocklist import read_blocks, unread_columns

    data = file.read()
    blocks = read_blocks(data)
    if unread := unread_columns(data):
        click.echo(printable(f"Columns that were not read: {', '.join(unread)}."), err=True)
    click.echo(f"Tags read: {len(blocks):,}. Blocks added: {len(record(blocks)):,}.")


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
            "by": one.by,
        }
        for one in _standing(what)
    ]
    lines = [printable("  ".join(filter(None, row.values()))) for row in rows] or [f"No {what}."]
    click.echo(json.dumps(rows, ensure_ascii=False) if as_json else "\n".join(lines))


for _command in (review.queue, review.authors, review.log, review.undo):
    moderate.add_command(_command)


def _standing(what: str) -> list[Decision]:
    from upswell.storage.decisions import load_decisions

    with connected() as (_, store):
        return load_decisions(store, *LISTS[what])
