"""Finding and reading the tables of a database: files, workbooks and SQL servers."""
