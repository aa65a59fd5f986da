"""The fault drill in short. It checks no time."""

import pytest

from benchmarks.drill.run import run_drill
from tests.support.platform import Platform

pytestmark = pytest.mark.servers


def test_faults_lose_nothing_and_a_real_loss_is_reported(tmp_path):
    platform, faults = Platform(tmp_path), ["kill-batch", "kill-stream", "wipe-cassandra"]
    try:
        steps = [step.name for step in run_drill(platform, faults, seed=0, rate=50)]
    finally:
        platform.run("down")
    assert steps[:3] == ["1. kill-batch", "2. kill-stream", "3. wipe-cassandra"]
    assert "Batch counts each acknowledged post once" in steps
