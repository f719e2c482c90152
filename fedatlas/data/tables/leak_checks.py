from fedatlas.schema.checks import refuse_leaks  # noqa: F401  moved
