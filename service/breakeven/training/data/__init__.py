"""From a table to the rows that may choose and the rows that only test."""
