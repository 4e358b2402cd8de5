"""A cache of open zip files, since parsing a zip's central directory costs more than reading one member."""

import io
import shutil
import struct
import tempfile
import zipfile
import zlib
from functools import lru_cache
from pathlib import Path
from typing import IO, Any

from shapewright.errors import ShapewrightError

LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and of the extra field that follow it


def open_zip(path: Path, nested_name: str | None = None) -> zipfile.ZipFile:
    """Return the shared, open zip at `path`, or its member `nested_name` as a zip. The caller must not close it."""
    try:
        if nested_name is None:
            return _open_zip_cached(path.resolve(), path.stat().st_mtime_ns)
        return _open_nested_zip_cached(path.resolve(), path.stat().st_mtime_ns, nested_name)
    except (OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ShapewrightError(f"{path / (nested_name or '')}: cannot be opened as a zip file ({error}).") from error


@lru_cache(maxsize=64)
def _open_zip_cached(path: Path, modification_time: int) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


@lru_cache(maxsize=1)  # members are read in path order, and a compressed zip occupies temporary disk space
def _open_nested_zip_cached(path: Path, modification_time: int, name: str) -> zipfile.ZipFile:
    """Avoid `ZipFile.open`, whose streams reread the member from its start on every backward seek."""
    outer = open_zip(path)
    info = outer.getinfo(name)
    if info.compress_type == zipfile.ZIP_STORED:
        return zipfile.ZipFile(io.BufferedReader(StoredMember(path, info)))
    if info.file_size > shutil.disk_usage(tempfile.gettempdir()).free:
        raise OSError(f"it needs {info.file_size / 1e9:.1f} GB of free space in {tempfile.gettempdir()}")
    extracted: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (the OS deletes it, even if this process is killed)
    with outer.open(info) as stream:
        shutil.copyfileobj(stream, extracted)
    return zipfile.ZipFile(extracted)


class StoredMember(io.RawIOBase):
    """Random access to an uncompressed member of the zip at `path`."""

    def __init__(self, path: Path, info: zipfile.ZipInfo) -> None:
        self.path, self.size, self.position = path, info.file_size, 0
        with path.open("rb") as file:
            file.seek(info.header_offset)
            self.start = sum(LOCAL_HEADER.unpack(file.read(LOCAL_HEADER.size))) + file.tell()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self.position, io.SEEK_END: self.size}[whence]
        if position < 0:
            raise OSError(f"cannot seek to position {position}")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        with self.path.open("rb") as file:
            file.seek(self.start + self.position)
            byte_count = file.readinto(memoryview(buffer)[: max(self.size - self.position, 0)])
        self.position += byte_count
        return byte_count
