"""Parsing files into typed tables, and converting tables to model input arrays."""
