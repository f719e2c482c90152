"""Logs of transactions, with the label on the transaction."""
