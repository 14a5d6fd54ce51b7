import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from examples.support.tables import Table

COLUMNS = [[1.5, 1234.5, 7.0], [-0.25, 2.0, 0.003]]
ROWS = "1.5,-0.25\n1234.5,2\n7,0.003\n"
SAVED = {
    "header": ("x,y\n" + ROWS, {}),
    "no header": ("\ufeff" + ROWS.replace("\n", "\r\n"), {"header": False}),
    "numeric header": ("2019,2020\n" + ROWS, {"header": True}),
    "old Mac": ("x,y\r1.5,−0.25\r1234.5,2\r7,3E-03\r", {}),
    "blank lines": ("\n \nx,y\n\n1.5,-0.25\n  \n1234.5,2\n7,0.003\n,\n\n", {}),
    "decimal commas": ("Länge, m;y\n1,5;-0,25\n1234,5;2\n7;0,003\n", {"separator": ";", "decimal": ","}),
    "tabs": ("a b\tc, d\n" + ROWS.replace(",", "\t"), {"separator": "\t"}),
    "spaces": ("  x    y\n  1.5  -.25\n1234.5 +2\n7.     0.003\n", {"separator": " "}),
    "quotes": ('"a;b", "c,d"\n"1.5", "-0.25"\n"1234.5", "2"\n"7", "0.003"\n', {}),
    "pandas": (pd.DataFrame(np.transpose(COLUMNS)).to_csv(), {"header": True}),
    "R": ('"","x","y"\n"1",1.5,-0.25\n"2",1234.5,2\n"3",7,0.003\n', {}),
}
REJECTED = {
    "": "is empty",
    "x,y\n": "no rows of data",
    "x,x\n1,2\n": "two columns named 'x'",
    "x,y\n\n1,2\n3\n": "line 4: the first row has 2 fields, and this one 1",
    "Survey\nx,y\n1,2\n": "Remove any title",
    "x;y\n1;2\n": "Check --separator",
    "x,y\nm,kg\n1,2\n": "line 2: 'm' in 'x' is not a finite number",
    "1,2\n3,4\n": "line 1: '1' could be a column name or a value.*--no-header",
    "region,2019,2020\nnorth,1,2\n": "line 1: '2019' could be a column name or a value.*--header",
    "NA,NA\n3,4\n": "line 1: 'NA' could be",
    "x,y\n1,\n3,4\n": "line 2: '' in 'y' marks a missing value",
    "x,y\n1,2\n3,1e999\n": "line 3: '1e999' in 'y' is not a finite number",
    "x,y,z\n1,2,0.28 m\n3,4,0.3 m\n": "line 2: '0.28 m' in 'z' is not a finite number.*--columns",
    'x,y\n"1,234",2.5\n': "line 2: '1,234' in 'x' is not a finite number",
    "region,x,y\nnorth,1,2\nsouth,3,4\nTotal,4,6\n": "line 4: 'Total' in 'region' is not a number",
    'x,y\n"1,2\n3,4\n': "Check its quotes",
}


@pytest.fixture
def read(tmp_path):
    def read_table(text, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(text.encode(encoding))
        return Table(tmp_path / "t.csv", **options)

    return read_table


@pytest.mark.parametrize("name", SAVED)
def test_a_table_is_read_in_its_stated_format(name, read):
    text, options = SAVED[name]
    assert [column.tolist() for column in read(text, **options).read_points(None).values()] == COLUMNS


@pytest.mark.parametrize("text", REJECTED)
def test_an_ambiguous_table_is_rejected_with_the_cause(text, read):
    with pytest.raises(ValueError, match=rf"t\.csv.*{REJECTED[text]}"):
        read(text).read_points(None)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_rejected(encoding, read):
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        read("é,y\n1,2\n", encoding)


def test_a_text_column_is_named_unless_the_columns_are_chosen(read):
    table = read("region,2019,2020\nnorth,1,2\nsouth,3,4\n", header=True)
    assert_array_equal(list(table.read_points(["2019", "2020"]).values()), [[1, 3], [2, 4]])
    with pytest.raises(ValueError, match="line 2: 'north' in 'region' is not a finite number"):
        table.read_points(None)


def test_a_point_is_rejected_where_the_decimal_mark_is_a_comma(read):
    with pytest.raises(ValueError, match=r"'1\.234' in 'x'"):
        read("x;y\n1.234;2,5\n", separator=";", decimal=",").read_points(None)


def test_columns_are_found_by_name_before_number_and_in_any_case(read):
    table = read("Size,size ,Mass\n1,2,3\n")
    assert list(map(table.resolve_column, ["size", "Size", "MASS", "3"])) == ["size", "Size", "Mass", "Mass"]
    with pytest.raises(ValueError, match="no column 'SIZE'"):
        table.resolve_column("SIZE")


@pytest.mark.parametrize(
    "text", ["speed\n1.5\n\n2\n\n", 'speed\n1.5\n""\n2\n', "speed\n1.5\nNA\n2\n", "speed,b\n1.5,1\n,\n2,3\n"]
)
def test_a_blank_field_does_not_shift_a_series(text, read):
    assert_array_equal(read(text).read_numbers("speed", allow_missing=True), [1.5, np.nan, 2])
