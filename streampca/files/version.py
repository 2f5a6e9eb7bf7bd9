"""The state of a file when a job opened it, to tell later whether it is still the same."""

import os
import stat
from typing import NamedTuple

from streampca.errors import InputError
from streampca.files.location import Location, local_stamp, stamp_of


class Version(NamedTuple):
    """Unlike a stamp, it is never stored, so it can include what only this machine knows."""

    file: Location
    stamp: str
    inode: int = 0
    inode_changed_at: int = 0
    is_growing: bool = False  # a writer shares it, and has promised only to append

    @classmethod
    def of(cls, file: Location) -> "Version | None":
        """The present version of a file; None unless it is an ordinary file."""
        try:
            if not file.is_local:
                info = file.fs.info(file.path)
                return cls(file, stamp_of(info)) if info["type"] == "file" else None
            status = os.stat(file.url)
        except FileNotFoundError:
            return None
        version = cls(file, local_stamp(status), status.st_ino, status.st_ctime_ns)
        return version if stat.S_ISREG(status.st_mode) else None

    def check(self) -> None:
        with self.file.reading():
            now = Version.of(self.file)
        if now is None:
            raise changed(self.file, "has gone")
        # Either alone proves nothing: some mounts renumber their files, and chmod sets the time.
        if now.inode != self.inode and now.inode_changed_at != self.inode_changed_at:
            raise changed(self.file, "was replaced")
        if now.stamp != self.stamp and not self.is_growing:
            raise changed(self.file)


def changed(what: object, how: str = "has changed") -> InputError:
    return InputError(
        f"{what} {how} since it was opened, and a job must not mix two versions of an input; run "
        "it again when nothing is changing its inputs"
    )
