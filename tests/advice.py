"""Checks the options that a message names against the verb that gave it."""

import re

from streampca.api import VERBS
from streampca.options import declared

_FLAG = re.compile(r"(?<![\w-])(--[a-z][a-z0-9-]+|-[kdm])\b(?: ([\w.]+))?")
_ADVICE = re.compile(r"\b(use|try|give|add|or)\s$")
_SPELLINGS = {
    "-k": "n_components",
    "-d": "dataset",
    "-m": "model",
    "--no-center": "center",
    "--storage-option": "storage_options",
}


def names_of(verb):
    return {*declared(verb.options), *verb.paths, "dry_run"}


def faults_in(message, verb, given):
    """A message may name another verb's option if it names that verb too."""
    named = [
        other
        for name, other in VERBS.items()
        if re.search(rf"\b{name.replace('_', '-')}\b", message)
    ]
    for found in _FLAG.finditer(message):
        flag, value = found.groups()
        name = _SPELLINGS.get(flag, flag[2:].replace("-", "_"))
        if not any(name in names_of(each) for each in VERBS.values()):
            continue  # another program's
        if not any(name in names_of(each) for each in (verb, *named)):
            yield f"{verb.name} has no {flag}: {message}"
        own = given.get(name)
        values = own if isinstance(own, list | tuple) else [own]
        is_given = own is True or any(isinstance(each, str) and each == value for each in values)
        if is_given and _ADVICE.search(message[: found.start()]):
            yield f"{flag} was given already: {message}"
