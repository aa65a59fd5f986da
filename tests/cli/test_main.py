import os
import subprocess
import sys


def test_a_folder_that_cannot_be_made_is_named_without_a_stack_trace(tmp_path):
    (tmp_path / "file").touch()
    env = os.environ | {"UPSWELL_HOME": str(tmp_path), "UPSWELL_DATA_URL": str(tmp_path / "file/data")}
    done = subprocess.run(
        [sys.executable, "-m", "upswell", "stream"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert done.stderr.startswith("Error: ") and "file/data" in done.stderr and "Traceback" not in done.stderr
