"""A job described in TOML, in the command line's vocabulary."""

import glob
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from streampca.api import COMMANDS
from streampca.errors import OptionError
from streampca.options import SIDE_ARRAYS, declared
from streampca.parsers import NAME_LISTS, file_of
from streampca.settings import parsed, reject_unknown

_PATHS = "checkpoint", "cache", "scratch", "scheduler_file", "align_to"


def read_config(path: str) -> tuple[str, Any, dict[str, Any]]:
    """The verb, its inputs and its settings, with paths made relative to the file."""
    try:
        text = Path(path).read_text("utf-8-sig")
        table = tomllib.loads(text)
    except OSError as error:
        raise OptionError(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeError:
        raise OptionError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        raise OptionError(f"{path} is not valid TOML: {error}{_hint(str(error), text)}") from None
    try:
        name, settings = _checked(table)
        return name, *_located(name, settings, os.path.dirname(os.path.abspath(path)))
    except OptionError as error:
        raise OptionError(f"in {path}: {error}") from None


def _hint(complaint: str, text: str) -> str:
    if "'\\'" in complaint or "hex" in complaint:
        return "; write paths with / between folders"
    place, lines = re.search(r"at line (\d+)", complaint), text.split("\n")
    # As a repr, which shows a no-break space or another character that the eye misses.
    return f"; it reads {lines[int(place[1]) - 1]!r:.80}" if place else ""


def _checked(table: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The verb, and all other keys as Python spells them."""
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise OptionError("a key is given twice, once with - and once with _")
    command = settings.pop("command", None)
    if (name := str(command).replace("-", "_")) not in COMMANDS:
        commands = ", ".join(known.replace("_", "-") for known in COMMANDS)
        found = "is missing" if command is None else f"is {command!r}"
        raise OptionError(f"the key 'command' {found}; it must be one of {commands}")
    verb = COMMANDS[name]
    paths = ["inputs", *verb.paths]
    reject_unknown(settings, [*paths, *declared(verb.options)], command)
    for key in paths:
        if key not in settings and key not in verb.optional:
            raise OptionError(f"{command} needs the key {key!r}")
    parsed(name, verb.options, {key: value for key, value in settings.items() if key not in paths})
    return name, settings


def _located(name: str, settings: dict[str, Any], folder: str) -> tuple[Any, dict[str, Any]]:
    """The inputs and the other settings, with every path joined to `folder`."""
    verb, settings = COMMANDS[name], dict(settings)
    given = settings.pop("inputs")
    inputs = given if isinstance(given, list) else [given]
    if not inputs or (inputs[1:] and not verb.takes_many):
        amount = "at least" if verb.takes_many else "exactly"
        raise OptionError(f"inputs must name {amount} one path")
    # Brackets in the folder's own name are not part of a pattern.
    bases = [glob.escape(folder) if glob.has_magic(str(item)) else folder for item in inputs]
    inputs = [_resolve("inputs", item, base) for item, base in zip(inputs, bases, strict=True)]

    for key, value in settings.items():
        names_file = key in SIDE_ARRAYS and bool(file_of(value))
        if key == "features" and isinstance(value, str):
            names_file |= value.lower().endswith(NAME_LISTS) or Path(folder, value).is_file()
        if names_file or key in (*verb.paths, *_PATHS):
            settings[key] = _resolve(key, value, folder)
    return inputs if verb.takes_many else inputs[0], settings


def _resolve(key: str, path: Any, folder: str) -> str:
    if not isinstance(path, str) or not path or not path.isprintable():
        raise OptionError(f"{key} must be a path in quotes, with / between folders, not {path!r}")
    return path if "://" in path else os.path.join(folder, os.path.expanduser(path))
