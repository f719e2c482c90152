from fedatlas.schema.people import *  # noqa: F403
