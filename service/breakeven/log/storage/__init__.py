"""The decision log in its database: its tables, and all that is written to them and read from them."""
