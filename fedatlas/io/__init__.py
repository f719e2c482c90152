"""From files, workbooks and SQL servers to tables of text.

`reading` reads one file as its `ReadOptions` say, and `sources` finds and reads the tables of a database.
"""
