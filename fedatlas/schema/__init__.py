"""How a database is laid out: its public description, and the drafts and checks that lead to one."""
