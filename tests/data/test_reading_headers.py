"""Headers among preambles, ids and units, and the rows of words among the data."""

import random

import pytest

from neurode.data.columns import fit_feature
from neurode.data.io import read_csv_body
from neurode.data.profile import profile_table
from neurode.errors import InvalidInput
from tests.data.exports import (
    CHANNEL_LIST_LOG,
    CHANNELS,
    GROUPED_LOG,
    NAMES,
    SECTIONED_LOG,
    format_rows,
)
from tests.data.files import read_file

ROWS = format_rows()
HEADER = f"Time,{NAMES}\n"
UNITS = "s,rpm,kPa,°\n"
LOGS_WITH_UNITS = {
    "sections": SECTIONED_LOG,
    "groups": GROUPED_LOG,
    "one_group": f",Group A:,'003,,\n,,{NAMES}\n,TIME,,,\nMarker,STAMP, /min, kPa, °\n"
    + format_rows(",{0},{1},{2},{3}"),
    "channel_list": CHANNEL_LIST_LOG,
    "units_above": UNITS + HEADER + ROWS,
    "ids_below": HEADER + "0,12,11,14\n" + UNITS + ROWS,
    "aliases_below": HEADER + UNITS + "t,nmot,ps,zw\n" + ROWS,
    "bracketed_units": HEADER + "\n[s],[rpm],[kPa],[°]\n\n" + ROWS,
    "settings": "Rate,20,Hz,\nDriver,Ann,Laps,3\n\n" + HEADER + UNITS + "\n\n" + ROWS,
    "long_preamble": "# a remark\n" * 150 + HEADER + UNITS + ROWS,
    "semicolons": SECTIONED_LOG.replace(",", ";").replace(".", ","),
}
LOGS = LOGS_WITH_UNITS | {
    "settings_table": "Firmware,Gain,Limit,Map\n32,10,60,1\n" + HEADER + ROWS,
    "markers": HEADER + ROWS.replace("0.08,", "MARK 001 - manual\n0.08,"),
    "rules": "----,----,----,----\n" + HEADER + "----,----,----,----\n" + ROWS,
    "spaces": 'Time "Engine RPM" "Manifold Pressure" "Spark Advance"\n'
    + format_rows("  {0}  {1}\t{2} {3} "),
}


@pytest.mark.parametrize("name", LOGS)
def test_every_layout_gives_the_channels(name):
    table = read_file(LOGS[name])
    assert table.frame[:, -3:].to_dict(as_series=False) == CHANNELS
    if name in LOGS_WITH_UNITS:
        assert [column.unit.replace("/min", "rpm") for column in table.columns[-3:]] == [
            "rpm",
            "kPa",
            "°",
        ]


@pytest.mark.parametrize("log", [SECTIONED_LOG, GROUPED_LOG])
def test_a_request_reads_a_log_as_an_upload_does(log):
    frame = read_csv_body(log.encode(), "text/csv").frame
    assert frame["Manifold Pressure"].cast(float).to_list() == CHANNELS["Manifold Pressure"]


@pytest.mark.parametrize("row", ["foo,bar", "-,-"])
def test_a_request_never_skips_a_first_row_without_known_units(row):
    with pytest.raises(InvalidInput, match="Row 0"):
        read_csv_body(f"a,b\n{row}\n1,2\n3,4\n5,6\n".encode(), "text/csv")


@pytest.mark.parametrize("log", [SECTIONED_LOG, GROUPED_LOG])
def test_appended_logs_repeat_their_preamble(log):
    table = read_file(log + log.replace("10:00", "11:30"))
    assert table.frame["Engine RPM"].to_list() == 2 * CHANNELS["Engine RPM"]


def test_units_reach_the_profile_and_the_schema():
    table = read_file("Boost (psi),RPM (SAE),term,rate\n1,2,36 months,4%\n3,4,60 months,5%\n")
    expected = ["psi", None, "months", "%"]
    assert [profile.unit for profile in profile_table(table)] == expected
    assert [fit_feature(table.frame[c.name], c).unit for c in table.columns] == expected


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Loan,,rate\namount,term,\n", ["amount", "term", "rate"]),
        ("Bank 1,,Bank 2\ntrim,afr,trim\n", ["Bank 1 trim", "afr", "Bank 2 trim"]),
        ("Loan,Loan,Rate\namount,term,fixed\n", ["Loan amount", "Loan term", "Rate fixed"]),
        ("t,O2 (1,2),MAP\ns,V,kPa\n", ["t", "O2 (1,2)", "MAP"]),
        ("Log,Engine,\nTime,RPM,AFR\n", ["Time", "RPM", "AFR"]),
        ("Gain,Limit,Map\n1,60,2\nTime,RPM,AFR\n", ["Time", "RPM", "AFR"]),
        ("rpm,afr,v\n", ["rpm", "afr", "v"]),
    ],
)
def test_a_header_gives_one_name_for_each_column(header, names):
    table = read_file(header + "1,2,3\n4,5,6\n7,8,9\n")
    assert (table.frame.columns, table.frame.height) == (names, 3)


def test_a_first_row_of_recurring_words_is_data():
    rows = "Ann,Exempt,Exempt\n" + "Bo,1,2\nCy,3,4\n" * 20
    assert read_file("name,rate,term\n" + rows).frame.height == 41


def test_time_columns_at_different_rates_are_aligned():
    table = read_file("Time,rpm,Time,oil\n0,800,0,90\n1,900,2,91\n2,950,4,92\n3,990,,\n")
    assert table.frame.rows() == [
        (0, 800, 90),
        (1, 900, 90),
        (2, 950, 91),
        (3, 990, 91),
        (4, 990, 92),
    ]


def test_a_request_with_time_columns_is_aligned_or_rejected():
    text = "Time,rpm,Time,oil\n0,800,0,90\n1,900,3,91\n2,950,6,92\n"
    frame = read_csv_body(text.encode(), "text/csv").frame
    assert frame["oil"].to_list() == [*["90"] * 3, "91", "92"]
    with pytest.raises(InvalidInput, match="Row 3"):
        read_csv_body(2 * text.encode(), "text/csv")


def test_remarks_and_totals_in_an_empty_id_column_are_left_out():
    loans = ",5000,A\n,2500,B\n"
    text = f"Notes offered\nid,amount,grade\n{loans}\n\nOther loans\n{loans}\n\nTotal funded: 7\n"
    assert read_file(text).frame["amount"].to_list() == [5000, 2500] * 2


def test_fault_codes_in_a_channel_list_are_missing():
    table = read_file(CHANNEL_LIST_LOG.replace("766", "-2147483617"))
    assert table.frame["Manifold Pressure"][:2].to_list() == [None, 54.2]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("Dear Sir\nThe loan is due.\nPlease pay it.\nThank you.\n", {}, "one column of text"),
        ("a^b\n1^2\n3^4\n5^6\n", {}, "one column of text"),
        (SECTIONED_LOG, {"skip_rows": 7}, "all numbers, above a row of words.*skip_rows=8"),
        (HEADER + ROWS + "Time,Boost,AFR,Knock\n" + ROWS, {}, "header of another table"),
        ("Time Engine RPM MAP\n" + format_rows("{0} {1} {2}"), {}, "Quote any name"),
        ("2|2|2|2|Exempt\n" + "2|1|2|3|4.5\n" * 5, {}, "header=false"),
        (CHANNEL_LIST_LOG.replace("Channel : Spark", "Note : Spark"), {}, "lists 2 channels"),
    ],
)
def test_a_result_that_cannot_be_a_table_is_rejected(text, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_file(text, **options)


@pytest.mark.parametrize("seed", range(40))
def test_a_generated_layout_gives_its_names_units_and_values(seed):
    rng = random.Random(seed)
    width, delimiter = rng.randint(3, 8), rng.choice(",;\t|")
    names = rng.sample(["Time", "Speed", "Load", "Boost", "Knock", "IAT", "AFR", "Oil P"], width)
    units = rng.choices(["s", "1/min", "kPa", "°C", "%", "g/s", "V"], k=width)
    rows = [[rng.randint(-999, 9999) / 4 for _ in names] for _ in range(rng.randint(3, 300))]
    preambles = [
        [["Logger 2.1"], []],
        [["[Session]"], ["Date:", "2024-03-04"], []],
        [["Firmware", "Gain"], ["v3", 12]],
        [rng.sample(range(9999), width)],
    ]
    lines = [line for block in preambles if rng.random() < 0.5 for line in block]
    lines += [names, units, *rng.choice([[], [[]], [[], ["[Data]"]]]), *rows]
    lines.insert(-1, rng.choice([[], ["MARK 1"], names]))
    table = read_file("".join(delimiter.join(map(str, line)) + "\n" for line in lines))
    assert [(c.name, c.unit) for c in table.columns] == list(zip(names, units, strict=True))
    assert table.frame.rows() == list(map(tuple, rows))


@pytest.mark.parametrize("seed", range(10))
def test_a_generated_channel_list_gives_its_values(seed):
    rng = random.Random(seed)
    columns = {
        f"Input {i}, raw": rng.sample(range(-999, 999), 5) for i in range(rng.randint(1, 90))
    }
    lines = [f"Channel : {name}\r\nID : 7\r\nType : Percentage" for name in columns]
    rows = zip(*columns.values(), strict=True)
    lines += [f"10:00:0{i}.000,{','.join(map(str, row))}" for i, row in enumerate(rows)]
    frame = read_file("\r\n".join(lines)).frame.drop("Time")
    expected = {name: [value / 10 for value in values] for name, values in columns.items()}
    assert frame.to_dict(as_series=False) == expected
