"""What the server of a description keeps. The command reads it by the schema, makes the table, and deletes it."""

from fedatlas.storage.versioned import Stored


class CohortSums(Stored):
    file_name = "sums.json"

    #: Over all the sites that answered.
    pooled: list[float]
    sites: int
    #: Of the sites whose policies let their own figures be shown.
    by_site: dict[str, list[float]]
