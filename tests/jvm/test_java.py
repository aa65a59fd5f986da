import pytest

from upswell.core.errors import UpswellError
from upswell.jvm import java
from upswell.local.services.ports import Ports


def installed(folder, version):
    (folder / "bin").mkdir(parents=True)
    (folder / "bin" / "java").touch(0o755)
    (folder / "release").write_text(f'IMPLEMENTOR="Any"\nJAVA_VERSION="{version}"\n')
    return folder


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(java, "USUAL_PLACES", ())
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("JAVA_HOME", str(installed(tmp_path / "newer", "25.0.1")))
    # Nothing listens there, so a download fails as it would offline.
    monkeypatch.setenv("CJDK_INDEX_URL", f"https://127.0.0.1:{Ports(tmp_path).choose()}/index.json")


def test_another_release_in_java_home_is_passed_over(tmp_path):
    home = installed(tmp_path / "jdk", "17.0.2")
    (tmp_path / "path").mkdir()
    (tmp_path / "path" / "java").symlink_to(home / "bin" / "java")
    assert java.java_home(tmp_path) == home.resolve()


def test_without_java_or_a_network_it_says_what_to_install(tmp_path):
    with pytest.raises(UpswellError, match="openjdk-17-jre-headless"):
        java.java_home(tmp_path)
