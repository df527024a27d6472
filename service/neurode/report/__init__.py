"""The validation report: one self-contained HTML page about a version."""

from neurode.report.history import read_history
from neurode.report.rendering import render_report

__all__ = ["read_history", "render_report"]
