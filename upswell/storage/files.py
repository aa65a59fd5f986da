"""The folder or bucket that holds the Delta tables and the stream's state."""

import os
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import fs

from upswell.core.errors import Unavailable, UpswellError
from upswell.settings import Settings


def filesystem(settings: Settings) -> tuple[fs.FileSystem, str]:
    """The file system of `settings.data`, and that root's path within it."""
    return open_filesystem(settings.data, settings.s3_endpoint)


def open_filesystem(url: str, s3_endpoint: str) -> tuple[fs.FileSystem, str]:
    scheme, found, path = url.partition("://")
    if not found or scheme == "file":
        root = path if found else url
        Path(root).mkdir(parents=True, exist_ok=True)
        return fs.LocalFileSystem(), root
    if scheme != "s3":
        raise UpswellError(f"Bad setting data_url: {url} is neither a folder nor an s3:// URL.")
    return _store_of(path.partition("/")[0], s3_endpoint, os.getpid()), path


@cache
def _store_of(bucket: str, s3_endpoint: str, _process: int) -> fs.S3FileSystem:
    """Kept, because a new client looks up its credentials and opens new connections."""
    where = f"s3://{bucket} at {s3_endpoint or 'AWS'}"
    store = fs.S3FileSystem(endpoint_override=s3_endpoint or None, region=_region(s3_endpoint))
    try:
        found = store.get_file_info(bucket)
    except OSError as error:
        raise Unavailable(f"Can't use {where}. Check the address and the AWS credentials. {error}") from None
    if found.type == fs.FileType.NotFound:
        raise UpswellError(f"Bad setting data_url: there is no bucket {where}.")
    return store


def storage_options(s3_endpoint: str) -> dict[str, str] | None:
    """The same store, in the words of `deltalake` and Polars."""
    if not s3_endpoint:
        return None
    return {
        "aws_endpoint_url": s3_endpoint,
        "aws_region": str(_region(s3_endpoint)),
        "aws_allow_http": str(s3_endpoint.startswith("http://")).lower(),
    }


def read_file(system: fs.FileSystem, path: str) -> bytes | None:
    try:
        with system.open_input_stream(path, compression=None) as stream:
            return stream.read()
    except FileNotFoundError:
        return None


def replace_file(system: fs.FileSystem, path: str, content: bytes) -> None:
    """A reader gets the old content or the new, also after a crash."""
    if not isinstance(system, fs.LocalFileSystem):
        with system.open_output_stream(path, compression=None) as stream:
            stream.write(content)
        return
    draft = Path(f"{path}.new")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def create_file(url: str, s3_endpoint: str, name: str, content: bytes) -> bool:
    """A conditional write, whole and durable. False, with nothing written, if `name` exists under `url`."""
    from obstore.exceptions import AlreadyExistsError

    system, root = open_filesystem(url, s3_endpoint)
    try:
        if isinstance(system, fs.LocalFileSystem):
            _create_local(Path(root, name), content)
        else:
            _object_store(url, s3_endpoint, os.getpid()).put(name, content, mode="create")
    except (FileExistsError, AlreadyExistsError):
        return False
    return True


def read_ranges(url: str, s3_endpoint: str, name: str, starts: list[int], ends: list[int]) -> bytes:
    """These byte ranges of one file, joined. They are fetched side by side, and no others are."""
    store = _object_store(url, s3_endpoint, os.getpid())
    return b"".join(store.get_ranges(name, starts=starts, ends=ends, coalesce=0))


@cache
def _object_store(url: str, s3_endpoint: str, _process: int) -> Any:
    from obstore.store import LocalStore, S3Store

    system, root = open_filesystem(url, s3_endpoint)
    if isinstance(system, fs.LocalFileSystem):
        return LocalStore(root)
    options: dict[str, Any] = storage_options(s3_endpoint) or {}
    plain: Any = {"allow_http": options.pop("aws_allow_http", "false") == "true"}
    return S3Store.from_url(url, client_options=plain, **options)


def sync(path: Path) -> None:
    """Returns once a file's bytes, or a folder's names, would outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _create_local(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".") as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)
    sync(path.parent)


def _region(s3_endpoint: str) -> str | None:
    return os.environ.get("AWS_REGION", "us-east-1" if s3_endpoint else None)
