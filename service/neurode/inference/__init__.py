"""The prediction path, and the models that it holds in memory."""
