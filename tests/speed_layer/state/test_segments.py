"""State in a bucket. A file system that isn't the local one stands in; benchmarks/cluster uses real S3."""

import numpy as np
import pytest
from pyarrow import fs

from speed_layer.state.segments import LocalStateLost, SegmentStore, new_segment


def test_only_a_snapshot_reaches_the_bucket_and_another_machine(tmp_path):
    (tmp_path / "bucket" / "shard-0").mkdir(parents=True)
    bucket = fs.SubTreeFileSystem(str(tmp_path / "bucket"), fs.LocalFileSystem())
    first, second = (
        SegmentStore(bucket, "shard-0", tmp_path / machine, 1) for machine in ("first", "second")
    )
    segment = new_segment(np.arange(5, dtype=np.uint64))

    first.commit([1], [segment], [], snapshot=False)
    assert not list(tmp_path.glob("bucket/*/*"))
    with pytest.raises(LocalStateLost):
        second.read(segment)

    manifest = first.commit([2], [segment], [], snapshot=True)
    assert second.array(segment, np.uint64).tolist() == [0, 1, 2, 3, 4]
    assert second.manifest(manifest, list[int]) == [2]
