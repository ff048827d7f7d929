"""Lets `python -m trapwatch` work."""

import sys

from trapwatch.main import main

sys.exit(main())
