"""Identifying a file's format from its first bytes, its name and its content type."""

import re
from pathlib import PurePosixPath
from typing import Literal

from neurode.errors import InvalidInput

FileFormat = Literal["csv", "json", "arff", "zip", "workbook", "parquet", "mdf"]

GZIP_SIGNATURE = b"\x1f\x8b"
SIGNATURE_BYTES = 2**16
"""The length of the prefix that identifies a format. ARFF may start with long comments."""

_SIGNATURES: dict[bytes, FileFormat] = {
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"PAR1\x15": "parquet",
    b"MDF     ": "mdf",
    b"UnFinMF ": "mdf",
}
_ARFF_START = re.compile(rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*+)*+@relation\s")
_EXTENSIONS: dict[FileFormat, tuple[str, ...]] = {
    "csv": (".csv", ".tsv", ".tab", ".txt"),
    "json": (".json", ".jsonl", ".ndjson"),
    "arff": (".arff",),
    "zip": (".zip", ".xlsx", ".xlsm"),
    "parquet": (".parquet", ".pq"),
}
_CONTENT_TYPES: dict[str, FileFormat] = {
    "json": "json",
    "parquet": "parquet",
    "spreadsheetml": "zip",
    "/zip": "zip",
}
_UNSUPPORTED_SIGNATURES = {
    rb"%PDF-": "a PDF document",
    rb"\{\\rtf": "an RTF document",
    rb"(?is:(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html|table|head|meta)\b)": "an HTML page",
    rb"(?:\xef\xbb\xbf)?\s*<\?xml": "an XML document",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "a single image",
    rb"SQLite format 3\0": "a SQLite database",
    rb"\0\x01\0\0Standard (?:Jet|ACE) DB": "an Access database",
    rb"\x89HDF": "an HDF5 file",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"ARROW1\0|FEA1\0": "an Arrow or Feather file",
    rb"Obj\x01": "an Avro file",
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}": "a SAS file",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"RD[AX][23]\n|X\n\0\0\0": "an R data file",
    rb"TDSm.\0": "a TDMS file",
    rb"LOGG.\0": "a BLF bus log",
    rb"MLVLG\0": "a MegaLogViewer binary log",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"(?s:.{257})ustar[\0 ]": "a tar archive",
    rb"BZh[1-9]1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard",
}


def detect_format(data: bytes, name: str, content_type: str | None) -> FileFormat:
    """The signature takes precedence over the extension, and that over the content type."""
    extension = PurePosixPath(name.lower().removesuffix(".gz")).suffix
    content_type = (content_type or "").lower()
    formats = [value for signature, value in _SIGNATURES.items() if data.startswith(signature)]
    if _ARFF_START.match(data, 0, SIGNATURE_BYTES):
        formats.append("arff")
    formats += [value for value, extensions in _EXTENSIONS.items() if extension in extensions]
    formats += [value for keyword, value in _CONTENT_TYPES.items() if keyword in content_type]
    return formats[0] if formats and data else "csv"


def reject_unsupported_format(data: bytes) -> None:
    if data.startswith(tuple(_SIGNATURES)):
        return
    for signature, description in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, data):
            raise build_unsupported_error(description)


def build_unsupported_error(description: str) -> InvalidInput:
    return InvalidInput(
        "unreadable_file",
        f"The file is {description}, which is not supported. Export it as CSV, or send a "
        "workbook, Parquet, JSON, ARFF, MDF or a zip of images.",
    )
