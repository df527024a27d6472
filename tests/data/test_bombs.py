"""Decompression bombs are rejected early, which a process with resource limits verifies."""

import gzip
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest

from tests.support.server import SOURCE_DIRECTORY

READ_WITH_LIMITS = """
import pathlib, resource, sys, time
from neurode.data.io import read_table
from neurode.errors import TooLarge

read_table(pathlib.Path(sys.argv[1]), "warm.zip")
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 100 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 5,) * 2)
for name in sys.argv[2:]:
    try:
        read_table(pathlib.Path(name), name)
    except TooLarge as error:
        print(error.detail.split()[-4])
"""


def build_blank_png(side):
    def build_chunk(chunk_type, data):
        checksum = struct.pack(">I", zlib.crc32(chunk_type + data))
        return struct.pack(">I", len(data)) + chunk_type + data + checksum

    header = build_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    pixels = build_chunk(b"IDAT", zlib.compress(bytes(side * (1 + side // 8)), 1))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + build_chunk(b"IEND", b"")


def write_zip(path, name, parts):
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(name, "w") as member,
    ):
        member.writelines(parts)
    return path


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="reads /proc")
def test_bombs_are_rejected_within_100_megabytes_and_5_seconds(tmp_path):
    megabyte = b"1,2\n" * 2**18
    (tmp_path / "rows.csv.gz").write_bytes(gzip.compress(megabyte) * 2000)
    files = [
        write_zip(tmp_path / "warm.zip", "class/small.png", [build_blank_png(8)]),
        tmp_path / "rows.csv.gz",
        write_zip(tmp_path / "rows.zip", "rows.csv", [megabyte] * 200),
        write_zip(tmp_path / "image.zip", "class/huge.png", [build_blank_png(12_000)]),
    ]
    settings = {"PYTHONPATH": str(SOURCE_DIRECTORY), "NEURODE_MAX_UPLOAD_BYTES": str(20 * 2**20)}
    command = [sys.executable, "-c", READ_WITH_LIMITS, *files]
    result = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    expected = ["NEURODE_MAX_UPLOAD_BYTES"] * 2 + ["NEURODE_MAX_IMAGE_PIXELS"]
    assert result.stdout.split() == expected, result.stderr
