"""Limits on the threads of scikit-learn and of the libraries under it."""

from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def thread_pools() -> ThreadpoolController:
    """Finding them is slow, so it is done once. Call it only after importing scikit-learn, which loads its own."""
    return ThreadpoolController()
