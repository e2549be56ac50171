import keras
import pytest

from export import ExportError
from export.external.sample_files import read_sample
from export.external.signature import Signature

COLUMN = [[125.5], [91]]
TABLE = [[1.5, 2], [3, -4e-3]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mass\n125.5\n91\n", COLUMN),
        ("jet mass; leading, GeV\n 125.5 \n\n91", COLUMN),
        ('\ufeff"jet mass"\r\n125.5\r\n91\r\n', COLUMN),
        ("jet pt,jet eta\n1.5, 2\n3, -4e-3\n,\n", TABLE),
        ("\ufeffpt, GeV;jet eta\r\n1.5;2\r\n3;-4e-3\r\n", TABLE),
        ('"a;b","c"\n"1.5","2"\n3,-4e-3\n', TABLE),
        ("jet pt\tjet eta\n1.5\t2\n3\t-4e-3\n", TABLE),
        ("pt   eta\n1.5  2\n  3  -4e-3\n", TABLE),
    ],
)
def test_csv_dialects(text, expected, tmp_path):
    (tmp_path / "sample.csv").write_bytes(text.encode())
    assert read_sample(tmp_path / "sample.csv")[0].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"), [("mass\n125,5\n", "2 fields and its header 1"), ("a;b\n1,5;2\n", "1,5"), ("a\n", "no data")]
)
def test_decimal_commas_and_empty_tables_are_rejected(text, message, tmp_path):
    (tmp_path / "sample.csv").write_text(text)
    with pytest.raises(ExportError, match=message):
        read_sample(tmp_path / "sample.csv")


def test_one_column_matches_a_scalar_input(tmp_path):
    (tmp_path / "sample.csv").write_text("mass\n125.5\n91\n")
    sample = read_sample(tmp_path / "sample.csv")
    mass = keras.Input((), name="mass")
    signature = Signature.from_model(keras.Model(mass, mass * 2), sample, ())
    assert signature.bind_sample(sample)["mass"].tolist() == [125.5, 91]
