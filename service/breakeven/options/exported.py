"""The columns in which `export` says what its rows stand for. They travel in any format, and need no option."""

# How many cases a row stands for, where some were explored.
WEIGHT = "breakeven_weight"
# True where the version that decided the row turned cases away for which no row stands.
SELECTIVE = "breakeven_selective"
