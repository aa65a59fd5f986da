"""State in a bucket. A file system that isn't the local one stands in; benchmarks/cluster uses real S3."""

import tempfile

import numpy as np
from pyarrow import fs

from speed_layer.pieces import Pieces


def test_another_machine_reads_the_state_and_keeps_copies_of_one_generation(tmp_path, monkeypatch):
    bucket = fs.SubTreeFileSystem(str(tmp_path / "bucket"), fs.LocalFileSystem())

    def on(machine, generation):
        (tmp_path / machine).mkdir(exist_ok=True)
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / machine))
        bucket.create_dir(f"stream/{generation}/shard-0")
        return Pieces(bucket, f"stream/{generation}/shard-0", 1)

    piece = Pieces.new(np.arange(5, dtype=np.uint64))
    on("first", "old").save([piece])
    assert on("second", "old").run(piece).tolist() == [0, 1, 2, 3, 4]
    assert list((tmp_path / "second").rglob(piece.file))
    on("second", "new")
    assert not list((tmp_path / "second").rglob(piece.file))
    assert list((tmp_path / "bucket").rglob(piece.file))
