"""Tables and transactions: the only SQL."""
