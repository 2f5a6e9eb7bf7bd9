"""What streampca raises and warns."""

import importlib
import os
import sys
import traceback
import warnings
from types import ModuleType


class StreamPCAError(Exception):
    """A job could not be done. The message says why, and what to do about it."""


class InputError(StreamPCAError, ValueError):
    """The data, or a file given as a model or as statistics, cannot be used."""


class OptionError(InputError):
    """An option is unknown, out of range, or at odds with another."""


class OutputError(StreamPCAError, OSError):
    """An output cannot be written."""


class MemoryLimitError(StreamPCAError, MemoryError):
    """The job needs more memory than it may use: `needed` bytes."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class MissingExtraError(StreamPCAError, ImportError):
    """An optional package is needed and not installed."""


class Stopped(StreamPCAError):
    """A signal ended the job after its checkpoint was saved; the same call resumes it."""


class StreamPCAWarning(UserWarning):
    """The result is usable, but there is something to know about it."""


def warn(text: str) -> None:
    """Give a warning that points at the line which called into this package."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe())]
    ours = [file.startswith(os.path.dirname(__file__) + os.sep) for file in files]
    warnings.warn(text, StreamPCAWarning, stacklevel=len(ours) - ours[::-1].index(True) + 1)


def require(module: str, purpose: str, distribution: str | None = None) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = distribution or module.partition(".")[0]
        raise MissingExtraError(
            f"{purpose} needs {package}, which is not installed: pip install {package}"
        ) from error
