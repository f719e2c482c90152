"""The round loop, and the trials that come before it."""
