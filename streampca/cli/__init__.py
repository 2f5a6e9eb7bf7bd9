"""The command line. Nothing heavy is imported until a command runs."""

from streampca.cli.commands import main

__all__ = ["main"]
