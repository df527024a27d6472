"""Neurode trains, versions and serves small neural networks."""

__version__ = "0.1.0"
