"""The command line with counters that do nothing. The product has no such switch, so their cost is measured on this."""

from unittest.mock import patch

from breakeven.api.telemetry.counters import Counters
from breakeven.cli import main

with patch.multiple(Counters, request=lambda *_: None, decisions=lambda *_: None):
    main()
