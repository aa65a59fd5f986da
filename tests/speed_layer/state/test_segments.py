"""State in a bucket. A file system that isn't the local one stands in; benchmarks/cluster uses real S3."""

import tempfile

import numpy as np
from pyarrow import fs

from speed_layer.state.segments import SegmentStore


def test_another_machine_reads_the_state_and_keeps_copies_of_one_generation(tmp_path, monkeypatch):
    bucket = fs.SubTreeFileSystem(str(tmp_path / "bucket"), fs.LocalFileSystem())

    def on(machine, generation):
        (tmp_path / machine).mkdir(exist_ok=True)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / machine))
        bucket.create_dir(f"stream/{generation}/shard-0")
        return SegmentStore(bucket, f"stream/{generation}/shard-0", 1)

    segment = SegmentStore.new(np.arange(5, dtype=np.uint64))
    on("first", "old").save([segment])
    assert on("second", "old").run(segment).tolist() == [0, 1, 2, 3, 4]
    assert list((tmp_path / "second").rglob(segment.file))
    on("second", "new")
    assert not list((tmp_path / "second").rglob(segment.file))
    assert list((tmp_path / "bucket").rglob(segment.file))
