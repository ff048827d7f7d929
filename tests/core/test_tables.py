import pytest

from trapwatch_core.errors import TrapwatchError
from trapwatch_core.tables import read_table


@pytest.mark.parametrize(
    "text",
    [
        'path,text\na b.jpg,"green, small"\n',
        "\ufeffPath;TEXT\r\na b.jpg;green, small\r\n;\r\n",
        "Scouting, week 12\n\n path \t text \n\na b.jpg\tgreen, small\t\n",
        'sep=;\ntext;path;notes\n"green, small"; a b.jpg\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    rows = read_table(tmp_path / "t.csv", ["path"])
    assert [(row.photo, row["text"], row["absent"]) for row in rows] == [
        (tmp_path / "a b.jpg", "green, small", "")
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"file,text\na.jpg,x\n", "no header row names the columns path"),
        (b"path,text\na.jpg,green, small\n", "line 2: more cells than columns"),
        (b'path,text\na.jpg,"green\nb.jpg,red\n', "not valid CSV"),
        ("path\nméli.jpg\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(TrapwatchError, match=cause):
        read_table(tmp_path / "t.csv", ["path"])
