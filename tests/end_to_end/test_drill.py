"""The fault drill in short. It leaves a gap in the platform's data, so it runs last."""

import pytest

from benchmarks.drill import checks
from benchmarks.drill.run import drilling, lose_messages, survive


@pytest.fixture(scope="module")
def scene(platform):
    """With no history to count, since each run of the launcher's would only add to the wait."""
    with drilling(platform, seed=0, rate=50, old_share=0) as scene:
        survive(scene, 1, "kill-stream")
    return scene


def test_a_killed_stream_loses_nothing(scene):
    assert scene.platform.status()["services"]["stream"]["restarts"] == 1
    checks.check_no_loss_reported(scene)


@pytest.fixture(scope="module")
def lost_at(scene):
    return lose_messages(scene)


def test_each_acknowledged_post_counts_once(scene, lost_at):
    checks.check_archive(scene)
    checks.check_reports(scene)
    checks.check_live(scene, "24h")


def test_a_real_loss_is_reported(scene, lost_at):
    checks.check_loss_reported(scene, lost_at)
    with pytest.raises(AssertionError, match="status reports"):
        checks.check_no_loss_reported(scene)


def test_the_drill_notices_an_acknowledged_post_that_is_missing(scene, lost_at, monkeypatch):
    posts = scene.traffic.acknowledged
    missing = posts[-1] | {"postId": "lost0", "userId": "anyone", "hashtags": ["tag0"]}
    monkeypatch.setattr(scene.traffic, "acknowledged", [*posts, missing])
    with pytest.raises(AssertionError, match="1 acknowledged posts are not in the archive"):
        checks.check_archive(scene)
    with pytest.raises(AssertionError, match="should be"):
        checks.check_reports(scene)
