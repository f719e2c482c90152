"""Where Flower finds the ServerApp."""

# Flower loads both apps at once, in two threads. This waits until the package knows where its other folders are.
import fedatlas  # noqa: F401
from fedatlas.runtimes.environment import collect_garbage_seldom
from fedatlas.server_app.app import app

__all__ = ["app"]

collect_garbage_seldom()
