"""File modes that also apply when the tests run as root."""

import os

ENFORCE_FILE_MODES = (
    ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    if os.geteuid() == 0
    else []
)
"""A command prefix."""


def make_read_only(directory):
    for path in [directory, *directory.rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)
