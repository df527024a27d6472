"""Parsers for the text of a cell. Upload, predict and learn all use them."""
