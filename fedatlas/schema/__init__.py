"""The public schema and a site's private mapping, and how a table's cells are read under them."""
