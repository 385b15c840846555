"""Reading and writing users' tables. Every failure is an InputError that says where, what rule, and how to fix it."""

from breakeven.options.reading import ReadOptions
from breakeven.tables.precedent import Precedent
from breakeven.tables.streaming import Scored, append_columns, score_file
from breakeven.tables.table import Table, read_table
from breakeven.tables.writing import write_table

__all__ = ["Precedent", "ReadOptions", "Scored", "Table", "append_columns", "read_table", "score_file", "write_table"]
