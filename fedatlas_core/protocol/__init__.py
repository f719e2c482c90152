"""The settings, messages and results that server and sites agree on. Nothing here imports torch."""
