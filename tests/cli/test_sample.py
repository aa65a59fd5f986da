import json
import re

from click.testing import CliRunner

from tests.sources.topics import create_topic, delete_topic, produce
from tests.support.files import write
from upswell.cli.files.sample import sample


def test_a_file_shows_its_columns_and_what_is_missing(tmp_path):
    path = write(tmp_path / "posts.csv", "Date,Body\n2024-03-16,#tea\nsoon,#cake\n")
    shown = CliRunner().invoke(sample, [str(path)], catch_exceptions=False).stdout
    assert "read as a table: 1 × post, 1 set aside." in shown
    for line in (r"text +Body", r"userId +all +each post counts", r"2 +post .* 2024-03-16T00:00:00Z +#tea"):
        assert re.search(f"^{line}", shown, re.MULTILINE)
    assert "Set aside, 1 × from line 3: timestamp" in shown


def test_the_topic_is_shown_and_nothing_is_sent(settings, tmp_path):
    settings = settings.model_copy(update={"source_topic": f"{settings.kafka_topic}-theirs"})
    create_topic(settings, settings.source_topic)
    produce(settings, [(None, b'{"post": {"id": 1, "says": "#tea", "by": "ann"}}'), (None, b'{"ping": 1}')])
    variables = {
        f"UPSWELL_{name.upper()}": str(getattr(settings, name))
        for name in ("home", "kafka_servers", "source_topic")
    }
    variables["UPSWELL_SOURCE_FIELDS"] = json.dumps({"postId": "post.id", "text": "post.says"})
    shown = CliRunner().invoke(sample, env=variables, catch_exceptions=False).stdout
    delete_topic(settings, settings.source_topic)
    assert "read as json: 1 × post, 1 set aside." in shown
    assert "Set aside, 1 × from offset 0:1: postId: nothing at post.id" in shown
    assert "Paths in the records: post.id, post.says, post.by, ping" in shown
    assert list(settings.home.iterdir()) == []
