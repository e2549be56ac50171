import re

import numpy as np
import pandas as pd
import pytest

from jetwright.errors import InputError
from reco.io.formats import delimited
from tests.support.helpers import EXAMPLE, assert_same_events
from training.tasks.assignment.schema import read_events

CSV_TEXT = "".join(EXAMPLE.read_text().splitlines(keepends=True)[:61])
HEADER, BODY = CSV_TEXT.split("\n", 1)


def write_csv(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "events.csv"
    path.write_bytes(text.encode(encoding))
    return path


def map_rows(transform):
    return "".join(",".join(transform(line.split(","))) + "\n" for line in CSV_TEXT.splitlines())


VARIANTS = {
    "semicolons and decimal commas": CSV_TEXT.replace(",", ";").replace(".", ","),
    "quoted decimal commas": map_rows(lambda cells: [f'"{cell.replace(".", ",")}"' for cell in cells]),
    "grouped event numbers": re.sub(r"(?m)^\d+", lambda match: f'"{int(match[0]):,}"', CSV_TEXT),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "Windows": "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
    "spaces": CSV_TEXT.replace(",", " , "),
    "letter case": HEADER.upper() + "\n" + BODY,
    "title": "HH events, simulated, 13 TeV\n\nmade 2027,,,\n" + CSV_TEXT,
    "separator hint": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "empty rows": CSV_TEXT.replace("\n", "\n\n" + "," * HEADER.count(",") + "\n,,\n"),
    "columns reversed": map_rows(reversed),
    "index column": map_rows(lambda cells: ["" if cells[0] == "event" else "7", *cells]),
    "commented header": "# " + CSV_TEXT,
    "numbered from 1": re.sub(r"jet(\d)_(\w+)", lambda match: f"Jet_{match[2]}_{int(match[1]) + 1}", HEADER)
    + "\n"
    + BODY,
    **{
        f"padded with {fill}": map_rows(lambda cells, fill=fill: [cell or fill for cell in cells])
        for fill in ("0", "-999", "1e11", "NaN", "NA")
    },
}


@pytest.mark.parametrize("name", VARIANTS)
def test_csv_variants_yield_identical_events(tmp_path, name):
    assert_same_events(read_events(write_csv(tmp_path, VARIANTS[name])), read_events(EXAMPLE)[:60])


def test_events_are_independent_of_block_size(monkeypatch):
    expected = read_events(EXAMPLE)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100_000)
    assert_same_events(read_events(EXAMPLE), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV_TEXT[:-150], r"line 61: \d+ cells where the header has 61"),
        ("\n\n" + CSV_TEXT.replace("99.4375", "99.4 GeV"), "line 5: jet0_pt is '99.4 GeV', not a number"),
        (CSV_TEXT.replace("99.4375", '"1,099"'), "decimal mark is ambiguous"),
        (CSV_TEXT.replace("9007199254740993", "9.0072E+15"), "line 3: event has lost digits"),
        (
            CSV_TEXT.replace("9007199254740993,1,", "9007199254740993,4,"),
            "line 3: w1_q1 is 4, but there is no such jet",
        ),
        (CSV_TEXT.replace("jet3_pt", "other"), "no such column for number 3"),
        (CSV_TEXT.replace("jet9_eta", "other"), "9 for eta"),
        (map_rows(lambda cells: [*cells, cells[10]]), "jet1_pt twice"),
        (HEADER + "\n" + re.sub(r"(?m),[^,]+$", ",", BODY), "line 2: phi is missing for photons"),
        (BODY, "no header"),
        ("", "no header"),
    ],
    ids=lambda value: value if len(value) < 80 else "",
)
def test_ambiguous_or_malformed_file_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"events\.csv.*{message}"):
        read_events(write_csv(tmp_path, text), topology="hh_wwgg")


def test_utf16_is_rejected(tmp_path):
    with pytest.raises(InputError, match="UTF-16"):
        read_events(write_csv(tmp_path, CSV_TEXT, "utf-16"))


@pytest.mark.parametrize("identifier", [2**64 - 1, "a1-b2", "007"])
def test_identifiers_are_preserved(tmp_path, identifier):
    assert (
        read_events(write_csv(tmp_path, CSV_TEXT.replace("9007199254740993", str(identifier)))).identifiers["event"][1]
        == identifier
    )


@pytest.mark.parametrize("title", ["", "Events of run 2, simulated at 13 TeV\n\n", "# two; three | words\n"])
@pytest.mark.parametrize("delimiter", ",;\t| ")
@pytest.mark.parametrize(
    "names",
    [
        ["leading jet pt [GeV]"],
        ["leading jet pt [GeV]", "label"],
        ["pt, eta, phi", "|eta| of a; b; c", "x"],
        ["0", "1", "label"],
    ],
    ids=" ".join,
)
def test_the_delimiter_is_consistent_with_the_data(tmp_path, title, delimiter, names):
    expected = np.arange(8 * len(names)).reshape(8, -1) + 0.5
    text = pd.DataFrame(expected, columns=names).to_csv(sep=delimiter, index=False)
    source = delimited.DelimitedSource(write_csv(tmp_path, title + text))
    assert source.columns == names
    np.testing.assert_array_equal(np.column_stack(list(next(source.iter_chunks(names)).values())), expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pt, GeV;m, GeV\n1,5;2,5\n3,5;4,5\n", {"pt, GeV": [1.5, 3.5], "m, GeV": [2.5, 4.5]}),
        ("Simulated events\npt\n1\n3\n", {"pt": [1, 3]}),
        ("pt\n1,5\n3,5\n", {"pt": [1.5, 3.5]}),
        ("# x y\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("x,a b c\n1,d 2 3\n4,e 5 6\n", {"x": [1, 4], "a b c": ["d 2 3", "e 5 6"]}),
        ("x,label\nNA,s\n1,b\n", {"x": [np.nan, 1], "label": ["s", "b"]}),
        ("0,1,label\n0.5,1,s\n2,3,b\n", {"0": [0.5, 2], "1": [1, 3], "label": ["s", "b"]}),
    ],
)
def test_header_is_detected_in_tables_with_few_columns(tmp_path, text, expected):
    source = delimited.DelimitedSource(write_csv(tmp_path, text))
    np.testing.assert_equal(next(source.iter_chunks(source.columns)), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,1,s\n2,3,b\n4,5,b\n", "no header"),
        ("1,2\nx,3\n4,5\n6,7\n", "no header"),
        ("x,y\nGeV,GeV\n1,2\n3,4\n", "line 2: x is 'GeV'"),
        ("x,y\n1,2\nx,y\n3,4\n5,6\n", "line 3: x is 'x'"),
        ("x,y\n#DIV/0!,s\n1,b\n2,b\n", "line 2: x is '#DIV/0!'"),
        ("x,y\nunknown,s\n1,s\n2,b\n", "line 2: x is 'unknown'"),
        ("x\n12 GeV\n1\n2\n", "line 2: x is '12 GeV'"),
        ("x,y\n1,2,3\n4,5,6\n", "line 2: 3 cells where the header has 2"),
        ("x  y z\n1 2  3\n4 5  6\n", "runs of spaces"),
    ],
)
def test_no_row_is_dropped_to_find_a_header(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        list(delimited.DelimitedSource(write_csv(tmp_path, text)).iter_chunks(["x"]))
