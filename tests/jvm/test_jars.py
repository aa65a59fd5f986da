from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from upswell.core.errors import UpswellError
from upswell.jvm.jars import CONNECTORS, S3, Bundle, spark_bundles
from upswell.settings import Settings

MODULE = '<ivy-module version="2.0"><info organisation="example" module="tool" revision="1"/></ivy-module>'


@pytest.mark.servers
def test_a_failed_download_leaves_nothing_and_several_callers_share_the_next(tmp_path, monkeypatch, capsys):
    published = tmp_path / "ivy" / "local" / "example" / "tool" / "1"
    for part in ("ivys", "jars"):
        (published / part).mkdir(parents=True)
    (published / "ivys" / "ivy.xml").write_text(MODULE)
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"-Divy.default.ivy.user.dir={tmp_path / 'ivy'}")
    bundle, cache = Bundle("Tool", 1, ("example:tool:1",)), tmp_path / "my cache"

    with pytest.raises(UpswellError, match="Could not download Tool"):
        bundle.jars(cache)
    assert not bundle.folder(cache).exists()

    (published / "jars" / "tool.jar").write_bytes(b"classes")
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(bundle.jars, [cache] * 3))
    assert [[Path(jar).read_bytes() for jar in jars] for jars in found] == [[b"classes"]] * 3
    assert capsys.readouterr().err.count("Downloaded Tool") == 1


def test_the_s3_jars_are_only_for_data_on_s3():
    assert spark_bundles(Settings()) == [CONNECTORS]
    assert spark_bundles(Settings(data_url="s3://bucket/trends")) == [CONNECTORS, S3]
