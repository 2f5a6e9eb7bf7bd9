"""A job described in TOML, in the command line's vocabulary."""

import glob
import os
import tomllib
from pathlib import Path
from typing import Any

from streampca.cli.verbs import VERBS
from streampca.errors import OptionError
from streampca.options import option_names, reject_unknown, validate

_DATASETS = "sample_weights", "features", "feature_weights"


def read_config(path: str) -> tuple[str, Any, dict[str, Any]]:
    """The verb, its inputs and its settings, with paths made relative to the file."""
    try:
        return _interpret(
            tomllib.loads(Path(path).read_text("utf-8-sig")), Path(path).absolute().parent
        )
    except OSError as error:
        raise OptionError(f"cannot read the config {path}: {error.strerror}") from None
    except UnicodeError:
        raise OptionError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        hint = "; write paths with / between folders" * any(
            w in str(error) for w in ("'\\'", "hex")
        )
        raise OptionError(f"{path} is not valid TOML: {error}{hint}") from None
    except OptionError as error:
        raise OptionError(f"in {path}: {error}") from None


def _interpret(table: dict[str, Any], folder: Path) -> tuple[str, Any, dict[str, Any]]:
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    if len(settings) < len(table):
        raise OptionError("a key is given twice, once with - and once with _")
    name = str(settings.get("command")).replace("-", "_")
    if name not in VERBS:
        commands = ", ".join(known.replace("_", "-") for known in VERBS)
        raise OptionError(
            f"the key command must be one of {commands}, not {settings.get('command')!r}"
        )
    verb = VERBS[name]
    reject_unknown(
        settings, ["command", "inputs", *verb.paths, *option_names(name)], table["command"]
    )
    for key in ("inputs", *verb.paths):
        if key not in settings and key not in verb.optional:
            raise OptionError(f"{table['command']} needs the key {key}")
    del settings["command"]
    inputs = settings.pop("inputs")
    inputs = inputs if isinstance(inputs, list) else [inputs]
    if not inputs or (inputs[1:] and not verb.takes_many):
        raise OptionError(
            f"inputs must name {'at least' if verb.takes_many else 'exactly'} one path"
        )
    validate(name, {key: value for key, value in settings.items() if key not in verb.paths})

    for key in settings.keys() & {*verb.paths, "checkpoint", "scheduler_file"}:
        settings[key] = _resolve(key, settings[key], str(folder))
    for key in settings.keys() & _DATASETS:
        if isinstance(text := settings[key], str) and ("::" in text or text.endswith(".npy")):
            settings[key] = _resolve(key, text, str(folder))
    # Brackets in the folder's own name are not part of a pattern.
    inputs = [
        _resolve(
            "inputs", item, glob.escape(str(folder)) if glob.has_magic(str(item)) else str(folder)
        )
        for item in inputs
    ]
    return name, inputs if verb.takes_many else inputs[0], settings


def _resolve(key: str, path: Any, folder: str) -> str:
    if not isinstance(path, str) or not path.isprintable():
        raise OptionError(f"{key} must be a path in quotes, with / between folders, not {path!r}")
    return path if "://" in path else os.path.join(folder, os.path.expanduser(path))
