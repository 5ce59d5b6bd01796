"""Reports after a spreadsheet, a cut or a fault: the same figures, or a message."""

import csv
import gzip
import json
import random
from collections import Counter
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rigs import reports
from rigs.reports import SHEETS, answered, as_csv, database, saved
from rooflens.errors import CannotRun
from rooflens.present.terminal.profile import analysis
from rooflens.profilers.io import numerals
from rooflens.profilers.reading import read


def localised(rows, point, group):
    marks = str.maketrans({".": point, ",": group})
    return [[cell if isinstance(cell, str) else f"{cell:,}".translate(marks) for cell in row] for row in rows]


RESAVED = {
    "bom and crlf": lambda rows: as_csv(rows).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 and tabs": lambda rows: as_csv(rows, "\t").encode("utf-16"),
    "gzip": lambda rows: gzip.compress(as_csv(rows).encode()),
    "all quoted": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "thousands": lambda rows: as_csv(localised(rows, ".", ",")),
    "decimal commas": lambda rows: as_csv(localised(rows, ",", ""), ";"),
    "german": lambda rows: as_csv(localised(rows, ",", "."), ";"),
    "french": lambda rows: as_csv(localised(rows, ",", "\u202f"), ";"),
    "swiss": lambda rows: as_csv(localised(rows, ".", "'"), ";"),
    "lines above": lambda rows: '[INFO] name, "quoted\nsep=,\n\n==PROF== Connected\n' + as_csv(rows),
    "json above": lambda rows: '{"loss": 1}\n==PROF== Disconnected\n' + as_csv(rows),
    "a remark of ncu's": lambda rows: as_csv(rows) + "    The system does not have any NVLink connections.\n\n",
    "padded": lambda rows: as_csv([*([*row, "", ""] for row in rows), [], [""] * 30]),
    "no last line ending": lambda rows: as_csv(rows).rstrip("\n"),
}


@pytest.mark.parametrize("form", RESAVED)
def test_a_resaved_file_gives_the_same_figures(form, tmp_path):
    for format, rows in SHEETS.items():
        original, resaved = read(saved(tmp_path, rows)), read(saved(tmp_path, RESAVED[form](rows)))
        assert original.format == format
        assert replace(resaved, notes=[]) == replace(original, notes=[])


def changed(rows, row, column, cell):
    rows = [list(each) for each in rows]
    rows[row][column] = cell
    return rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            changed(reports.AMD_TRACE, 1, 4, "9.0072E+15"),
            r"line 2: '9.0072E\+15' under 'Start_Timestamp' has lost digits",
        ),
        (changed(reports.AMD_TRACE, 1, 4, "9.00719925474099E+015"), "has lost digits"),
        (changed(reports.AMD_TRACE, 2, 5, "#####"), "line 3: '#####' under 'End_Timestamp' is not a number"),
        (reports.amd_counters(A=("1.23E+11",)), "has lost digits"),
        (reports.amd_counters(A=("1,234",)), "'1,234' under 'Counter_Value' is ambiguous"),
        ("Total Time (us);Instances;Name\n1.234;1;k\n", "is ambiguous"),
        ('Total Time (ns),Instances,Name\n5,"1,000",k\n', "is ambiguous"),
        ("Total Time (ns),Instances,Name\n1,234,5,k\n", "A separator is unquoted"),
        ("Total Time (ticks),Instances,Name\n1,5,k\n", "not a known unit"),
        ([*reports.NSYS_SUMMARY, [100.0, 4_938_268, 1236, "", "Total"]], "row of totals"),
        ([row for row in reports.NCU_RAW if row[0] != ""], "not a known unit of time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_number_in_doubt_is_refused(content, message, tmp_path):
    with pytest.raises(CannotRun, match=message):
        read(saved(tmp_path, content))


@pytest.mark.parametrize(("other", "mean"), [("0,5", 0.867), ("1,234,566", 617_900), ("0.5", 617.25)])
def test_the_files_other_numbers_settle_a_doubt(other, mean, tmp_path):
    assert read(saved(tmp_path, reports.amd_counters(A=("1,234", other)))).kernels[0].counters == {"A": mean}


def test_time_stamps_cut_to_fifteen_digits_and_missing_rows_are_mentioned(tmp_path):
    rows = [
        [cell // 10 * 10 if isinstance(cell, int) and cell > 1e15 else cell for cell in row]
        for row in reports.AMD_TRACE
    ]
    assert "spreadsheet" in read(saved(tmp_path, rows)).notes[0]
    assert "add up to 75.0" in read(saved(tmp_path, reports.NSYS_SUMMARY[:2])).notes[0]


@pytest.mark.parametrize("format", SHEETS)
def test_a_file_cut_in_a_row_never_passes_in_silence(format, tmp_path):
    text = as_csv(SHEETS[format])
    for length in range(1, len(text), 1 + len(text) // 400):
        if "\n" not in text[length - 1 : length + 1]:
            try:
                notes = read(saved(tmp_path, text[:length])).notes
            except CannotRun:
                continue
            assert any("cut" in note for note in notes), text[:length]


@pytest.mark.parametrize("rows", [reports.AMD_COPIES, reports.AMD_LEGACY])
def test_a_time_that_lost_its_last_digit_is_refused(rows, tmp_path):
    with pytest.raises(CannotRun, match="cut short"):
        read(saved(tmp_path, as_csv(rows)[:-2]))


@given(st.integers(0, 10**19), st.integers(0, 6), st.sampled_from([".,", ",.", ", ", ".'"]), st.booleans())
def test_a_number_reads_back_exactly_under_its_own_convention(digits, decimals, marks, is_grouped):
    value = Decimal(digits).scaleb(-decimals)
    text = format(value, ",f" if is_grouped else "f").translate(str.maketrans(".,", marks))
    assert numerals.parse(text, False, lambda: marks[0]) == value


ODD = [
    b"",
    b",",
    b";",
    b'"',
    b"\n",
    b"-",
    b".",
    b"0",
    b"e99",
    b"9" * 40,
    b"nan",
    b"\xff",
    b"\0",
    b"\x1b[2J",
    b"(",
    "²".encode(),
    b"null",
    b"[]",
    b"{}",
]


def mutated(chance, data, keeps_length):
    data = bytearray(data)
    for _ in range(chance.choice([1, 1, 2, 5])):
        at = chance.randrange(len(data))
        if keeps_length:
            data[at] = chance.choice([0, 1, 7, 13, 255, chance.randrange(256)])
        else:
            data[at : at + chance.choice([0, 1, 1, 4, 30])] = chance.choice(ODD)
    return bytes(data)


def originals(folder):
    yield from ((as_csv(rows).encode(), 80) for rows in SHEETS.values())
    yield json.dumps(reports.amd_json()).encode(), 400
    yield database(folder / "nsys", reports.NSYS_EXPORT).read_bytes(), 500
    yield database(folder / "rocpd", reports.ROCPD).read_bytes(), 500


def outcome(path):
    try:
        profile = read(path)
    except CannotRun:
        return "refused"
    answer = answered(profile, profile)
    json.dumps(answer.to_json(), allow_nan=False)
    assert "\x1b" not in analysis(answer) + analysis(answered(profile))
    return "read"


def test_mutated_reports_give_a_table_or_a_refusal(tmp_path):
    chance = random.Random(0)
    for data, rounds in originals(tmp_path):
        is_database = data.startswith(b"SQLite")
        outcomes = Counter(outcome(saved(tmp_path, mutated(chance, data, is_database))) for _ in range(rounds))
        assert len(outcomes) == 2


@pytest.mark.parametrize("tables", [reports.NSYS_EXPORT, reports.ROCPD], ids=["nsys", "rocpd"])
def test_a_database_may_hold_any_value_in_any_column(tables, tmp_path):
    chance, odd = random.Random(0), [None, -1, 0, 2**63 - 1, -(2**63), 1.0, float("inf"), "", "x'; DROP", b"\xff"]
    outcomes = Counter()
    for round in range(120):
        spoilt = {
            name: [columns, *([chance.choice(odd) if chance.random() < 0.1 else cell for cell in row] for row in rows)]
            for name, (columns, *rows) in tables.items()
        }
        outcomes[outcome(database(tmp_path / str(round), spoilt))] += 1
    assert outcomes["read"] > 30
