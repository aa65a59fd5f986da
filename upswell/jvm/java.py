"""Finds Java 17, the one release that Kafka, Cassandra and Spark all run on."""

import os
import shutil
from pathlib import Path

from upswell.core.errors import UpswellError

USUAL_PLACES = (
    "usr/lib/jvm/*",
    "Library/Java/JavaVirtualMachines/*/Contents/Home",
    "opt/homebrew/opt/openjdk@17/libexec/openjdk.jdk/Contents/Home",
    "usr/local/opt/openjdk@17/libexec/openjdk.jdk/Contents/Home",
)
LOG_OPTION = f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties').as_uri()}"
QUICK_COMPILER = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
# Kafka and Cassandra mostly move bytes here, so the optimising compiler would cost more than it saves.
SERVER_OPTIONS = (
    *QUICK_COMPILER.split(),
    "-XX:+UseSerialGC",
    "-XX:MetaspaceSize=128m",
    "-XX:+ExitOnOutOfMemoryError",
)


def java_home(cache: Path) -> Path:
    """An installed Java 17, or else one downloaded into the cache."""
    return next((home for home in _installed() if _is_17(home)), None) or _downloaded(cache)


def java(cache: Path) -> str:
    return str(java_home(cache) / "bin" / "java")


def _installed() -> list[Path]:
    homes = [Path(home)] if (home := os.environ.get("JAVA_HOME")) else []
    if on_path := shutil.which("java"):
        homes.append(Path(on_path).resolve().parent.parent)
    return homes + [home for pattern in USUAL_PLACES for home in sorted(Path("/").glob(pattern))]


def _is_17(home: Path) -> bool:
    release = home / "release"
    return (home / "bin" / "java").exists() and release.exists() and 'JAVA_VERSION="17' in release.read_text()


def _downloaded(cache: Path) -> Path:
    import cjdk

    try:
        return cjdk.java_home(vendor="temurin-jre", version="17", cache_dir=cache.absolute() / "java")
    except cjdk.CjdkError as error:
        raise UpswellError(
            "Java 17 is needed, and it could not be downloaded. Install it with `apt install "
            "openjdk-17-jre-headless` or `brew install openjdk@17`, or point JAVA_HOME at it. "
            f"The download said: {error}"
        ) from None
