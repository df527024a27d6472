"""Builders of files in the layouts of loggers, spreadsheets and other programs."""

import io
import tempfile

import numpy as np
import xlsxwriter

from tests.data.files import build_zip

CHANNELS = {
    "Engine RPM": [5223, 4112, 3457, 2202, 2400],
    "Manifold Pressure": [76.6, 54.2, 35.1, 79.1, 64.4],
    "Spark Advance": [37.5, -3.5, 5.5, 35.2, 39.3],
}
NAMES = ",".join(CHANNELS)
TIMES = [0.0, 0.04, 0.08, 0.12, 0.16]


def format_rows(template="{0},{1},{2},{3}"):
    """Format the time and the three channels of each row."""
    rows = zip(TIMES, *CHANNELS.values(), strict=True)
    return "".join(template.format(*row) + "\n" for row in rows)


SECTIONED_LOG = f"""Scanner Log File
Version: 1.0

[Log Information]
Creation Time: 3/2/2024 9:10:00 AM

[Channel Information]
0,12,11,14
Offset,{NAMES}
s,rpm,kPa,°

[Channel Data]
{format_rows()}"""

GROUPED_LOG = f"""Monday,04,March,2024,10:00:00
000 000 000 A,,TEST ECU 0001,

,Group A:,'003,,Group B:,'020
,,Engine RPM,Manifold,,Spark Advance
,TIME,,Pressure,TIME,
Marker,STAMP, /min, kPa,STAMP, °
{format_rows(",{0},{1},{2},{0}1,{3}")}"""

CHANNEL_LIST_LOG = """%DataLog%
DataLogVersion : 1.1
Channel : Engine RPM
Type : EngineSpeed
DisplayMaxMin : 9000,0
Channel : Manifold Pressure
Type : Pressure
Channel : Spark Advance
Type : Angle
Log : 20240304 10:00:00
10:00:00.000,5223,766,375
10:00:00.040,4112,542,-35
10:00:00.080,3457,351,55
Log : 20240304 10:05:00
10:05:00.000,2202,791,352
10:05:00.040,2400,644,393
"""

ARFF = r"""% Loans
@RELATION loans
@attribute 'loan amount' REAL
@attribute grade {1, 2}
@attribute purpose string
@attribute opened date "dd/MM/yyyy"
@data
1.234, 2, 'Ann\'s car, used', "01/02/2024" % a comment
?, 1, roof, ?, {5}
{2 "50% down", 3 03/04/2024}
"""


def build_xlsx(rows, configure=None):
    """`configure(workbook, sheet)` writes what a plain value cannot express."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        if configure:
            configure(workbook, sheet)
    return content.getvalue()


def build_ods(rows):
    def format_cell(cell):
        if isinstance(cell, str):
            content = f'office:value-type="string"><text:p>{cell}</text:p>'
        else:
            content = f'office:value-type="float" office:value="{cell}">'
        return f"<table:table-cell {content}</table:table-cell>"

    table = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    return build_zip(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest:manifest/>",
            "content.xml": "<office:document-content><office:body><office:spreadsheet>"
            f'<table:table table:name="Log">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        }
    )


def build_mdf(*groups, version="4.10"):
    """Each group is a list of keyword arguments for `asammdf.Signal`."""
    from asammdf import MDF, Signal

    def build_signal(samples, timestamps, **options):
        return Signal(np.array(samples), np.array(timestamps, float), **options)

    with MDF(version=version) as measurement, tempfile.TemporaryDirectory() as directory:
        for group in groups:
            measurement.append([build_signal(**arguments) for arguments in group])
        return measurement.save(f"{directory}/log").read_bytes()
