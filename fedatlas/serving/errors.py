"""Why a request can be refused, beside a `DataError` for its cells."""

from fedatlas.errors import DataError


class ConflictError(DataError):
    """An id already stands for another transaction, or for one of the export."""


class UnknownIdError(DataError):
    """No transaction has this id."""
