from pathlib import Path

import click
import pytest

from docs.generate import contexts, pages
from upswell.settings import Settings

DOCS = Path(__file__).parent.parent / "docs"


@pytest.mark.parametrize("name", ["cli.md", "settings.md", "columns.md"])
def test_the_reference_is_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == pages()[name], "Run `python docs/generate.py`"


def test_every_setting_is_described():
    assert [name for name, field in Settings.model_fields.items() if not field.description] == []


def test_every_command_has_an_example():
    commands = [context for context in contexts() if not isinstance(context.command, click.Group)]
    assert [context.command_path for context in commands if "Example" not in context.get_help()] == []
