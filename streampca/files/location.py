"""Paths and URLs, with the credentials that go with them kept out of every message."""

import glob
import gzip
import io
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import IO, Any, cast

from streampca.errors import InputError, MissingExtraError, OutputError, StreamPCAError
from streampca.files.remote import RemoteFile

_URL_SECRETS = re.compile(
    r"""(?<=://) (?: [^/\s]* | [^/\s:]* : (?!\d+/) [^\s@]* ) @  # user:password, perhaps with a /
      | (?<=[^/\s]) \? [^\s'"]* = [^\s'"]*                       # a query, which may be a signature
    """,
    re.VERBOSE,
)
_SECRET_OPTION = re.compile("key|secret|token|passw|credential|auth", re.IGNORECASE)
IN_MEMORY = "the array"  # what messages call an input that has no location
GZIP = b"\x1f\x8b"
ZARR_METADATA = "zarr.json", ".zgroup", ".zarray"


@dataclass(frozen=True)
class Location:
    """An absolute local path, or a URL for fsspec."""

    url: str = field(repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def of(cls, path: str | os.PathLike[str], options: Mapping[str, Any] | None) -> "Location":
        text = os.fspath(path).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"), options or {})
        return cls(os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return self.url if self.is_local else _URL_SECRETS.sub("", self.url)

    def __truediv__(self, name: str) -> "Location":
        return replace(self, url=f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def is_http(self) -> bool:
        """Such a place has no folders: it cannot be listed."""
        return self.url.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    @property
    def canonical(self) -> str:
        """Equal for two names of one file."""
        return os.path.realpath(self.url) if self.is_local else str(self)

    @property
    def fs(self) -> Any:
        return self._resolve()[0]

    @property
    def path(self) -> str:
        return self.url if self.is_local else str(self._resolve()[1])

    def sibling(self, name: str) -> "Location":
        return replace(self, url=f"{self.url.rpartition('/')[0]}/{name}")

    def exists(self) -> bool:
        return os.path.exists(self.url) if self.is_local else bool(self.fs.exists(self.path))

    def is_directory(self) -> bool:
        if self.is_local:
            return os.path.isdir(self.url)
        return not self.is_http and bool(self.fs.isdir(self.path))

    def is_zarr_store(self) -> bool:
        if self.is_http and "?" in self.url:  # names would be appended to its query
            return False
        return any((self / name).exists() for name in ZARR_METADATA)

    def names(self) -> list[str]:
        """What is in this directory, if it is one."""
        if not self.is_directory():
            return []
        paths = os.listdir(self.url) if self.is_local else self.fs.ls(self.path, detail=False)
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def open(self) -> IO[bytes]:
        if self.is_local:
            return open(self.url, "rb", buffering=0)
        file = RemoteFile(self.fs.open(self.path, "rb", cache_type="none"), self.url)
        return cast(IO[bytes], file)

    @contextmanager
    def open_text(self, encoding: str = "utf-8-sig") -> Iterator[IO[str]]:
        """The text of a plain or gzipped file. Lines keep their ends as they were written."""
        with self.open() as file:
            is_gzipped = file.read(len(GZIP)) == GZIP
            file.seek(0)
            plain: Any = gzip.GzipFile(fileobj=file) if is_gzipped else file
            yield io.TextIOWrapper(plain, encoding, newline="")

    def stamp(self) -> str:
        """Changes when the file does."""
        if self.is_local:
            return local_stamp(os.stat(self.url))
        return stamp_of(self.fs.info(self.path))

    def matches(self) -> list["Location"]:
        """What this names as a glob, in natural order; itself if it is not one."""
        if not glob.has_magic(self.url) or self.is_http:
            return [self]
        with self.reading():
            if self.exists():
                return [self]
            pattern = self._pattern()
            if self.is_local:
                urls = glob.glob(pattern, recursive=True)
            else:
                # As in a shell, wildcards pass over hidden names, such as unfinished outputs.
                found = _globbed(self.fs, pattern)
                paths = [p for p in found if p.count("/.") <= pattern.count("/.")]
                urls = [self.url.removesuffix(self.path) + path for path in paths]
        if not urls:
            raise InputError(f"no file matches {self}")
        return [replace(self, url=url) for url in sorted(urls, key=natural_order)]

    def _pattern(self) -> str:
        """The name of a folder that exists is taken as it is, whatever brackets it has."""
        folder = path = self.path
        while glob.has_magic(folder := folder.rpartition("/")[0]):
            if replace(self, url=self.url.removesuffix(path) + folder).is_directory():
                break
        return glob.escape(folder) + path.removeprefix(folder)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Give one clear message for whatever a format's library raises."""
        try:
            yield
        except (StreamPCAError, MemoryError):
            raise
        except FileNotFoundError:
            raise InputError(f"{self} does not exist; check the path") from None
        except Exception as error:
            advice = "the file may be truncated, corrupt or still being written"
            if isinstance(error, PermissionError) or not self.is_local:
                advice = "check your access to it"
            raise InputError(f"cannot read {self}: {self._describe(error)}; {advice}") from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except (StreamPCAError, MemoryError):
            raise
        except Exception as error:
            advice = "check the free space and your permissions there"
            if self.is_local and not isinstance(error, OSError | RuntimeError):
                advice = "this format may not hold one of the labels, so try another"
            raise OutputError(f"cannot write {self}: {self._describe(error)}; {advice}") from None

    def _describe(self, error: Exception) -> str:
        number = getattr(error, "errno", None)
        if self.is_local and isinstance(number, int):
            return os.strerror(number)
        text = _URL_SECRETS.sub("", str(error) or type(error).__name__)
        # A library may quote any piece of a URL that it has taken apart.
        pieces = re.findall(r"[^ :/@?&=]{4,}", " ".join(_URL_SECRETS.findall(self.url)))
        for secret in (*_secrets(self.options), *pieces):
            text = text.replace(secret, "***")
        return text

    def _resolve(self) -> tuple[Any, Any]:
        import fsspec

        try:
            if self.is_http:
                from streampca.files.http import RetryingHttp  # it needs aiohttp

                return RetryingHttp(**self.options), self.url
            fs, path = fsspec.core.url_to_fs(self.url, **self.options)
        except ImportError as error:
            raise MissingExtraError(f"{self} needs a package: {error}") from None
        fs.invalidate_cache()  # a cached listing would hide what other jobs have written since
        return fs, path


def _globbed(fs: Any, pattern: str) -> list[str]:
    """Level by level, since fsspec would take a folder that it fails to list for an empty one."""
    if "**" in pattern:  # an object store answers that with one listing
        return list(fs.glob(pattern))
    above, _, name = pattern.rpartition("/")
    found = list[str]()
    for folder in _globbed(fs, above) if glob.has_magic(above) else [above]:
        with suppress(FileNotFoundError, NotADirectoryError):
            paths = {path.rstrip("/") for path in fs.ls(folder, detail=False)} - {folder}
            found += [path for path in paths if fnmatchcase(path.rpartition("/")[2], name)]
    return found


def local_stamp(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def stamp_of(info: Mapping[str, Any]) -> str:
    """A version from one of fsspec's file records."""
    keys = "size", "mtime", "ETag", "etag", "generation", "Last-Modified"
    return ":".join(str(info[key]) for key in keys if key in info)


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif _SECRET_OPTION.search(key) and isinstance(value, str) and value:
            yield value


def natural_order(text: str) -> list[int | str]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))]
