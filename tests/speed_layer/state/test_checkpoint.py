import os
from pathlib import Path

import pytest

from speed_layer.coordinator import Coordinator
from speed_layer.driver import check_state
from speed_layer.state.checkpoint import STATE_FORMAT, Checkpoint, Outdated
from speed_layer.state.segments import LocalStateLost, StateLost
from tests.support.posts import NOON, post
from upswell.core.errors import Superseded, Unavailable, UpswellError
from upswell.core.windows import MINUTE, SECOND
from upswell.settings import Settings

DAMAGE = {
    "zeroed": lambda content: bytes(len(content)),
    "noise": lambda content: (
        content[: len(content) // 3] + os.urandom(4096) + content[len(content) // 3 + 4096 :]
    )[: len(content)],
    "cut short": lambda content: content[: len(content) // 2],
    "gone": None,
}


def folder(shards):
    return Path(shards.settings.data, "stream", shards.generation)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_stored_file_is_noticed(shards, damage):
    shards.micro_batch(NOON, [post(f"a t{n}", NOON - n % 9 * MINUTE) for n in range(500)], snapshot=True)
    files = [path for path in folder(shards).glob("*/*") if DAMAGE[damage] or path.parent.name != "snapshots"]
    assert {path.parent.name for path in files} >= {"posts-0", "posts-1", "shard-0", "shard-1"}
    for path in sorted(files, key=lambda path: path.parent.name != "snapshots"):
        content = path.read_bytes()
        path.write_bytes(DAMAGE[damage](content)) if DAMAGE[damage] else path.unlink()
        with pytest.raises(StateLost):
            shards.restart()
            shards.micro_batch(NOON + SECOND, [post("a", NOON)])
        path.write_bytes(content)


def test_lost_scratch_state_comes_back_from_the_snapshot_and_kafka(shards):
    shards.micro_batch(NOON, [post("a", NOON)], snapshot=True)
    shards.micro_batch(NOON + SECOND, [post("a", NOON)])
    for path in shards.settings.home.glob("scratch/*/*/shard-0/*"):
        path.write_bytes(bytes(path.stat().st_size))
    with pytest.raises(LocalStateLost):
        shards.micro_batch(NOON + 2 * SECOND, [post("a", NOON)])
    shards.restart()
    shards.micro_batch(NOON + 3 * SECOND)
    assert shards.counts("5m") == {"a": 3}


def test_a_micro_batch_writes_nothing_to_the_data_store_and_a_snapshot_frees_the_last(shards):
    def stored():
        return set(folder(shards).glob("*/*"))

    shards.micro_batch(NOON, [post("a", NOON)], snapshot=True)
    first = stored()
    shards.micro_batch(NOON + SECOND, [post("a", NOON)])
    assert stored() == first
    shards.micro_batch(NOON + MINUTE, [post("a", NOON)])
    shards.micro_batch(NOON + MINUTE + SECOND, [post("b", NOON)])
    assert stored() - first and len(stored()) <= len(first) + 2


def test_files_are_synced_before_the_snapshot_that_names_them(shards, monkeypatch):
    synced, commit = set(), Checkpoint.commit
    monkeypatch.setattr("speed_layer.state.segments.sync", synced.add)

    def checked(*arguments):
        files = set(folder(shards).glob("*-[01]/*"))
        assert len(files) >= 6 and files | {path.parent for path in files} <= synced
        commit(*arguments)

    monkeypatch.setattr(Checkpoint, "commit", checked)
    shards.micro_batch(NOON, [post(f"t{n}", NOON) for n in range(20)], snapshot=True)
    assert not shards.coordinator.unsaved


@pytest.mark.parametrize("later_snapshots", [0, 3])
def test_a_driver_that_was_replaced_cannot_commit(shards, later_snapshots):
    shards.micro_batch(NOON, [post("a", NOON)], snapshot=True)
    old = shards.coordinator
    shards.restart()
    for _ in range(later_snapshots):
        shards.micro_batch(NOON + SECOND, snapshot=True)
    new, shards.coordinator = shards.coordinator, old
    with pytest.raises(Superseded):
        old._checkpoint.commit(shards.generation, old.progress)
    shards.coordinator = new
    shards.micro_batch(NOON + 2 * SECOND, [post("a", NOON)], snapshot=True)
    shards.restart()
    shards.micro_batch(NOON + 3 * SECOND)
    assert shards.counts("5m") == {"a": 2}


def test_a_driver_that_lost_its_lease_publishes_nothing(shards):
    def lost():
        raise Unavailable("lost")

    shards.micro_batch(NOON, [post("a", NOON)], snapshot=True)
    shards.coordinator = Coordinator(shards.settings, shards.store, shards.generation, None, lost)
    with pytest.raises(Unavailable):
        shards.micro_batch(NOON + SECOND, [post("a", NOON)])
    assert (shards.heartbeat.computed_at, shards.counts("5m")) == (NOON, {"a": 1})


def test_state_that_settings_cannot_follow_names_the_rebuild(shards, tmp_path):
    check_state(Settings(home=tmp_path, summary_size=10))
    with pytest.raises(UpswellError, match=r"shards = 2.*shards = 3.*upswell stream --rebuild"):
        check_state(Settings(home=tmp_path, shards=3))


def test_an_older_format_is_rebuilt_and_a_newer_one_refused(shards):
    (folder(shards) / "progress").write_text(f'{{"format": {STATE_FORMAT - 1}}}')
    check_state(shards.settings)
    with pytest.raises(Outdated):
        shards.restart()
    (folder(shards) / "progress").write_text(f'{{"format": {STATE_FORMAT + 1}}}')
    with pytest.raises(UpswellError, match="Upgrade Upswell"):
        check_state(shards.settings)
