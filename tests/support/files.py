"""Runs `upswell top` in this process."""

import json

from click.testing import CliRunner

from upswell.cli import upswell
from upswell.core.errors import UpswellError


class Top:
    """`.answer`, `.rows` as (hashtag, count, authors), and `.warnings`. Raises what a user is told."""

    def __init__(self, *arguments):
        result = CliRunner().invoke(upswell, ["top", "--json", *map(str, arguments)], catch_exceptions=False)
        if result.exit_code:
            raise UpswellError(result.stderr)
        self.answer, self.warnings = json.loads(result.stdout), result.stderr
        self.rows = [
            (entry["hashtag"], entry["count"], entry["authors"]) for entry in self.answer["trending"]
        ]


def write(path, content):
    """Takes bytes, text, or a list of objects to write as JSON Lines."""
    if isinstance(content, list):
        content = "".join(json.dumps(record) + "\n" for record in content)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
