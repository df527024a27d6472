"""Writing CSV, with protection against formula injection in spreadsheets."""

import polars as pl

_FORMULA = r"^(?:\s*[=+\-@\uFF1D\uFF0B\uFF0D\uFF20]|[\t\r\n])"
_NEGATIVE_NUMBER = r"^-[0-9]+(?:\.[0-9]+)?$"


def encode_csv(frame: pl.DataFrame, *, header: bool) -> bytes:
    """Return UTF-8. Text that a spreadsheet would run as a formula is prefixed with `'`."""
    frame = frame.with_columns(pl.col(pl.Binary).bin.encode("base64"))
    columns = [
        _escape_formulas(series.cast(pl.String))
        if series.dtype in (pl.String, pl.Categorical, pl.Enum)
        else series
        for series in frame
    ]
    rows = pl.DataFrame(columns).write_csv(include_header=False)
    if not header:
        return rows.encode()
    # Written as a data row, since escaping may make two names equal.
    names = _escape_formulas(pl.Series(frame.columns, dtype=pl.String)).to_frame().transpose()
    return (names.write_csv(include_header=False) + rows).encode()


def _escape_formulas(text: pl.Series) -> pl.Series:
    is_formula = text.str.contains(_FORMULA) & ~text.str.contains(_NEGATIVE_NUMBER)
    return ("'" + text).zip_with(is_formula.fill_null(False), text).alias(text.name)
