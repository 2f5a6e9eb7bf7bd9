#!/usr/bin/env python
"""Time streampca beside its peers and the machine's floor. See --help."""

from bench.cli import main

if __name__ == "__main__":
    main()
