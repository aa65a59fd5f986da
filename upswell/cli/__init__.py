"""The `upswell` command. Commands import their work inside their bodies, so that --help is instant."""

import importlib
import sys

import click

from upswell.core.errors import EXIT_FAULT, EXIT_UNAVAILABLE, Unavailable, UpswellError

# Command → its module in this package, in the order of the help page.
COMMANDS = {
    "demo": "platform",
    "up": "platform",
    "down": "platform",
    "status": "status",
    "token": "moderation.token",
    "ingest": "files.ingest",
    "top": "files.top",
    "sample": "files.sample",
    "simulate": "simulate",
    "stream": "stream",
    "serve": "serve",
    "batch": "batch",
    "report": "report",
    "moderate": "moderation.moderate",
    "erase": "moderation.erase",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        return getattr(importlib.import_module(f"upswell.cli.{COMMANDS[name]}"), name)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="upswell")
def upswell() -> None:
    """Finds trending hashtags.

    \b
    Example:
      upswell demo

    Exit codes: 0 done, 1 failed, 2 wrong usage, 3 a server is not running or can't be reached.
    """


def main() -> None:
    try:
        upswell(prog_name="upswell")
    except UpswellError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(EXIT_UNAVAILABLE if isinstance(error, Unavailable) else EXIT_FAULT)
    except OSError as error:  # a folder that can't be made, or a disk that is full
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
        click.echo(f"Error: {cause}", err=True)
        sys.exit(EXIT_FAULT)
    except ModuleNotFoundError as error:
        click.echo(f"Error: this command needs {error.name}. Install Upswell with the [all] extra.", err=True)
        sys.exit(EXIT_FAULT)
