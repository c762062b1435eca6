"""S3 and Google Cloud Storage through Arrow: patient connections, and uploads that fail cleanly."""

import ctypes
import errno
import io
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from nextword.errors import UserError

# Arrow sends S3 at most 10,000 parts of 10 MiB.
LARGEST_OBJECT_BYTES = {"s3": 10_000 * (10 << 20), "gs": 5 << 40}

_PATIENCE_SECONDS = 100
_S3_ATTEMPTS = 12  # the pauses double from 25 ms, so these take about as long
_UPLOAD_BYTES = 16 << 20


@cache
def connect(scheme: str, bucket: str) -> fs.FileSystem:
    """Return a client that repeats a failed request for over a minute."""
    env = os.environ
    if scheme == "gs":
        options: dict[str, Any] = {"retry_time_limit": timedelta(seconds=_PATIENCE_SECONDS)}
        if emulator := env.get("STORAGE_EMULATOR_HOST"):  # as Google's own clients read it
            protocol, _, host = emulator.rpartition("://")
            options |= {"anonymous": True, "scheme": protocol or "http", "endpoint_override": host}
        return fs.GcsFileSystem(**options)
    if scheme != "s3":
        raise UserError(
            f"{scheme}://{bucket} is not a path, an s3:// URL or a gs:// URL; give one."
        )
    try:
        impatient = fs.FileSystem.from_uri(f"s3://{bucket}")[0]
        impatient.get_file_info(bucket)  # so that a wrong address fails within seconds
    except pa.ArrowException as error:
        raise UserError(f"Cannot open s3://{bucket} ({error}); check the URL.") from None
    except OSError as error:
        if "ACCESS_DENIED" not in str(error):  # a role may be allowed only part of a bucket
            raise
    return fs.S3FileSystem(
        region=impatient.region or None,
        endpoint_override=env.get("AWS_ENDPOINT_URL_S3") or env.get("AWS_ENDPOINT_URL"),
        retry_strategy=fs.AwsDefaultS3RetryStrategy(max_attempts=_S3_ATTEMPTS),
        allow_delayed_open=True,  # a small file takes one request, and not three
    )


@contextmanager
def requesting(url: str) -> Iterator[None]:
    """Give a store's failure an error number, by which readers tell it from a damaged file."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        if getattr(error, "errno", None):
            raise
        raise OSError(errno.EIO, str(error).rstrip("."), url) from None


class RemoteFile(io.RawIOBase):
    """An object for reading at any position. Each read is one request, and a seek is none."""

    def __init__(self, store: fs.FileSystem, path: str, url: str) -> None:
        self._url, self._position = url, 0
        with requesting(url):
            self._file = store.open_input_file(path)
            self._size = self._file.size()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        content = self.read_at(self._position, size)
        self._position += len(content)
        return content

    readall = read

    def read_at(self, start: int, size: int = -1) -> bytes:
        """Unlike `read`, this may be called by several threads at once."""
        left = max(self._size - start, 0)
        if not (size := left if size < 0 else min(size, left)):
            return b""
        with requesting(self._url):
            return self._file.read_at(size, start)

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def upload(store: fs.FileSystem, path: str, content: Any) -> None:
    """Replace an object by `content`, or leave it as it was.

    Arrow cannot abort an upload: closing or freeing its stream commits what has been sent. So the
    stream lives in a thread, which no signal interrupts, and is never freed unless it is whole.
    """
    cancelled, data = threading.Event(), memoryview(content)

    def send() -> None:
        stream = store.open_output_stream(path, compression=None)
        ctypes.pythonapi.Py_IncRef(held := ctypes.py_object(stream))
        for start in range(0, len(data), _UPLOAD_BYTES):
            if cancelled.is_set():
                return
            stream.write(data[start : start + _UPLOAD_BYTES])
            if start + _UPLOAD_BYTES < len(data):
                stream.flush()  # or the whole file would queue up in memory
        stream.close()
        ctypes.pythonapi.Py_DecRef(held)

    with ThreadPoolExecutor(1) as thread:
        try:
            thread.submit(send).result()
        finally:
            cancelled.set()
