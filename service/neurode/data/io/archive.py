"""Reading a zip file: a workbook, labelled images, or one table. Nothing is extracted to disk."""

import io
import lzma
import posixpath
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from zipfile import BadZipFile, ZipFile, ZipInfo

import polars as pl

from neurode.data.coercion import reject_cells
from neurode.data.images import validate_image
from neurode.data.io.column_names import clean_names
from neurode.data.io.delimited import read_delimited
from neurode.data.io.formats import build_unsupported_error
from neurode.data.io.options import ReadOptions
from neurode.data.io.raw_table import Notes, RawTable, build_format_error, check_decompressed_size
from neurode.data.io.workbook import read_workbook
from neurode.data.parsing.text import quote_value, quote_values
from neurode.errors import BadCell, InvalidInput

Entries = dict[str, ZipInfo]

_IMAGE_EXTENSIONS = (".png", ".jpg", ".jpeg")
_TABLE_EXTENSIONS = (".csv", ".tsv")
_TEXT_EXTENSIONS = (".txt", ".dat", ".data")
_ZIP_ERRORS = (BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)


def read_archive(data: bytes, options: ReadOptions) -> RawTable:
    try:
        with _open_zip(data) as archive:
            # zipfile never returns more of an entry than its declared size.
            check_decompressed_size(sum(entry.file_size for entry in archive.infolist()))
            if _is_workbook(archive):
                return read_workbook(data, options)
            return _read_entries(archive, options)
    except _ZIP_ERRORS as error:
        raise build_format_error("a zip file or an xlsx workbook", error) from None


def _is_workbook(archive: ZipFile) -> bool:
    names = set(archive.namelist())
    if names & {"word/document.xml", "ppt/presentation.xml"}:
        raise build_unsupported_error("a Word or PowerPoint document")
    return (
        bool(names & {"xl/workbook.xml", "xl/workbook.bin"}) or {"mimetype", "content.xml"} <= names
    )


def _open_zip(data: bytes) -> ZipFile:
    """Without the UTF-8 flag, macOS writes entry names in UTF-8, and Windows in a DOS code page."""
    try:
        return ZipFile(io.BytesIO(data), metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return ZipFile(io.BytesIO(data), metadata_encoding="cp437")


def _read_entries(archive: ZipFile, options: ReadOptions) -> RawTable:
    entries = {_normalize_path(e.filename): e for e in archive.infolist() if not e.is_dir()}
    entries = {path: entry for path, entry in entries.items() if not _is_hidden(path)}
    images = {path: e for path, e in entries.items() if path.lower().endswith(_IMAGE_EXTENSIONS)}
    tables = [path for path in entries if path.lower().endswith(_TABLE_EXTENSIONS)]
    if len(entries) == 1 and not tables:
        tables = [path for path in entries if path.lower().endswith(_TEXT_EXTENSIONS)]
    labels = [path for path in tables if posixpath.basename(path).lower() == "labels.csv"]
    if images and not labels and len({posixpath.dirname(path) for path in images}) > 1:
        table = _label_by_directory(archive, images)
        if skipped := [path for path in entries if path not in images]:
            table.notes.add(
                f"Left out, as they are not PNG or JPEG files: {quote_values(skipped)}."
            )
        return table
    tables = labels or tables
    if len(tables) > 1:
        detail = f"The zip contains several tables ({quote_values(tables)}). Send only one."
        raise InvalidInput("unreadable_file", detail)
    if tables:
        table = read_delimited(_read_entry(archive, entries[tables[0]]), options)
        directory = posixpath.dirname(tables[0])
        return _attach_images(table, archive, images, directory) if images or labels else table
    if images:
        return _label_by_directory(archive, images)
    raise InvalidInput(
        "unreadable_file",
        "The zip contains no table and no PNG or JPEG files. Send an xlsx file, or a zip of images "
        "with a labels.csv whose 'file' column names them, or with one directory for each class.",
    )


def _read_entry(archive: ZipFile, entry: ZipInfo) -> bytes:
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)  # bounds memory if the declared size is false


def _normalize_path(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name.strip().replace("\\", "/")))


def _is_hidden(path: str) -> bool:
    return any(part == "__MACOSX" or (part[:1] == "." and part != "..") for part in path.split("/"))


def _label_by_directory(archive: ZipFile, images: Entries) -> RawTable:
    paths = sorted(images)
    labels = [posixpath.basename(posixpath.dirname(path)) or None for path in paths]
    columns = [_read_images(archive, images, paths, paths)]
    columns += [pl.Series("label", labels, dtype=pl.String)] if any(labels) else []
    frame = pl.DataFrame([*columns, pl.Series("file_name", paths)])
    return RawTable(frame, Notes(), types={"label": "category", "file_name": "text"})


def _attach_images(table: RawTable, archive: ZipFile, images: Entries, directory: str) -> RawTable:
    column = next((name for name in table.frame.columns if name.lower() == "file"), None)
    if column is None:
        raise InvalidInput(
            "missing_column",
            "The zip's table needs a column called 'file' that names each row's image. "
            f"It has {quote_values(table.frame.columns)}.",
        )
    paths_by_name = defaultdict(list)
    for path in images:
        name = posixpath.basename(path).casefold()
        paths_by_name[name].append(path)
        paths_by_name[posixpath.splitext(name)[0]].append(path)

    def resolve_path(name: str) -> str | None:
        """Try the table's directory, then the root, then a unique base name anywhere."""
        candidates = [_normalize_path(posixpath.join(directory, name)), _normalize_path(name)]
        matches = paths_by_name.get(_normalize_path(name).casefold(), [])
        candidates += matches if len(matches) == 1 else []
        return next((path for path in candidates if path in images), None)

    name_series = table.frame[column].cast(pl.String)
    names = name_series.fill_null("").to_list()
    paths = [resolve_path(name) for name in names]
    if unused := sorted(images.keys() - set(paths)):
        table.notes.add(f"Left out, as no row names them: {quote_values(unused)}.")
    # Many rows may name the same image.
    check_decompressed_size(sum(images[path].file_size for path in paths if path))
    name_column = clean_names([*table.frame.columns, "file_name"], Notes())[-1]
    frame = table.frame.with_columns(
        _read_images(archive, images, paths, names).alias(column), name_series.alias(name_column)
    )
    return replace(table, frame=frame.rename({column: "file"}), types={name_column: "text"})


def _read_images(
    archive: ZipFile, images: Entries, paths: Sequence[str | None], names: list[str]
) -> pl.Series:
    files, errors = [], []
    for row, (path, name) in enumerate(zip(paths, names, strict=True)):
        if path is None:
            errors.append(
                BadCell(row, "file", f"The zip has no PNG or JPEG file {quote_value(name)}.")
            )
            continue
        files.append(_read_entry(archive, images[path]))
        try:
            validate_image(files[-1])
        except InvalidInput as error:
            errors.append(BadCell(row, "file", f"{quote_value(name)}: {error.detail}"))
    reject_cells(errors)
    return pl.Series("file", files, dtype=pl.Binary)
