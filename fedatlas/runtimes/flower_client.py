"""Where Flower finds the ClientApp."""

# Flower loads both apps at once, in two threads. This waits until the package knows where its other folders are.
import fedatlas  # noqa: F401
from fedatlas.client_app.app import app
from fedatlas.runtimes.environment import collect_garbage_seldom

__all__ = ["app"]

collect_garbage_seldom()
