import pytest

from midifaithful.errors import DatasetError
from midifaithful.io.tables import parse_table, read_table

PLAIN_CSV = "name,year,count\nAnn,1999,3\nBo,2001,4\nCy,2003,5\n"
EXPECTED_ROWS = [["Ann", "1999", "3"], ["Bo", "2001", "4"], ["Cy", "2003", "5"]]
CSV_VARIANTS = {
    "windows": "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
    "old mac": PLAIN_CSV.replace("\n", "\r"),
    "semicolons": PLAIN_CSV.replace(",", ";"),
    "tabs": PLAIN_CSV.replace(",", "\t"),
    "spaces": PLAIN_CSV.replace(",", " , "),
    "quotes": '"' + PLAIN_CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
    "separator line": "sep=;\n" + PLAIN_CSV.replace(",", ";"),
    "title": "Our counts,,\n,,\n" + PLAIN_CSV,
    "export details": "Report,Counts\nMade,today\n\n" + PLAIN_CSV,
    "group names": "Who,When,\n" + PLAIN_CSV,
    "blank rows": PLAIN_CSV.replace("\nBo", "\n  \n,,\nBo") + ",,\n\n",
    "trailing separator": PLAIN_CSV.replace("\n", ",\n"),
    "joined exports": PLAIN_CSV.replace("Bo", "name,year,count\nBo"),
    "code fence": f"```csv\n{PLAIN_CSV}```\n",
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_parse_to_the_same_table(text):
    table = parse_table(text.encode(), "t.csv")
    assert (table.columns, table.rows) == (["name", "year", "count"], EXPECTED_ROWS)


def test_rows_have_their_line_numbers():
    table = parse_table(b'Title\n\na,b\n1,"two\nlines"\n\n3\n', "t.csv")
    assert (table.rows, table.lines) == ([["1", "two\nlines"], ["3", ""]], [4, 7])


def test_decimal_commas_are_not_separators():
    assert parse_table(b"a;b\n1,5;2,5\n3,5;4,5\n", "t.csv").get_column("b") == ["2,5", "4,5"]


def test_an_unnamed_index_does_not_hide_the_header():
    assert parse_table(b",n\n0,5\n1,6\n2,7\n", "t.csv").columns == ["column 1", "n"]
    assert parse_table(b",a,b\n0,5,1\n1,6,1\n", "t.csv").columns == ["column 1", "a", "b"]


def test_column_lookup_ignores_case():
    table = parse_table(b"Midi Filename,n\nx,1\n", "t.csv")
    assert table.get_column("midi_filename") == ["x"]
    with pytest.raises(DatasetError, match="no column 'm'; its columns are Midi Filename, n"):
        table.get_column("m")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"a,b\n1,2\n1,2\n1,2,3\n", "line 4 has 3 cells"),
        (b"a,a\n1,2\n", "'a' twice"),
        (b'a,b\n1,2\n3,"open\n5,6\n', "line 3.*quote"),
        ("a,b\ncafé,2\n".encode("cp1252"), "line 2 is not UTF-8"),
    ],
)
def test_parse_errors_name_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(DatasetError, match=rf"t\.csv: .*{message}"):
        read_table(tmp_path / "t.csv")


def test_a_column_without_a_heading_does_not_make_a_row_the_header():
    table = parse_table(b"day,visits,\nFri,808,x\nSat,951,x\nSun,863,x\n", "t.csv")
    assert (table.columns, table.get_column("visits")[0]) == (["day", "visits", "column 3"], "808")
