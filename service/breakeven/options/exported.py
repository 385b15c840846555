"""Columns that `export` adds to describe its sampling. They survive any file format and need no option."""

# How many cases a row represents: its inverse-propensity weight, where some cases were explored.
# It also marks a table as an export, whose windows' values are the logged ones.
WEIGHT = "breakeven_weight"
# A checksum of each window whose values an export holds, so that a window that was edited since is not taken for it.
WINDOWS = "breakeven_windows"
# True where the version that decided the row also declined cases that no row represents.
SELECTIVE = "breakeven_selective"
# The order of the cases that `retrain` takes from the log. It stands in for their time.
ORDER = "breakeven_order"
