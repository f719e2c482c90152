"""Every use of Flower beyond its public API. A Flower upgrade should need changes here alone."""

from flwr.app import Message
from flwr.supercore.task_identity import TaskIdentity

SERVER_NODE_ID = 1


def claim_server_identity(run_id: int) -> None:
    """`Message(...)` reads the sender from process-wide state that only Flower's own launchers set."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, SERVER_NODE_ID, 1


def set_message_id(message: Message, message_id: str) -> None:
    """The SuperLink's job, and so without a public setter."""
    message.metadata.__dict__["_message_id"] = message_id
