"""The folder that `flwr run` is given."""
