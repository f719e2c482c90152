"""From files, workbooks and SQL servers to tables of text.

`reading` reads one file as `options.ReadOptions` says, and `sources` finds and reads the tables of a database.
"""
