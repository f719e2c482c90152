"""From files, frames and SQL servers to Arrow tables, and from their cells to numbers and times.

`reading` reads one file as its `ReadOptions` say, and `sql` reads a table of a database.
"""
