"""Helpers that read a file from its contents."""

import io
import tempfile
import zipfile
from pathlib import Path

from neurode.data.io import ReadOptions, read_table


def read_file(content, name="table.csv", content_type=None, **options):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "upload"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, name, content_type, ReadOptions(**options))


def read_column(cells, **options):
    """Read `cells` as column `x`. An id column keeps an empty cell from making an empty row."""
    lines = [f'{row},"{cell}"\n' for row, cell in enumerate(cells)]
    return read_file("id,x\n" + "".join(lines), **options)


def build_zip(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return content.getvalue()
