import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clmtracing.errors import CLMTracingError
from clmtracing.lists import RECIPIENT_HEADERS, parse_list
from clmtracing.tables import to_csv

NAMES = ["Acme Ltd", "Bäckerei 7", "c@example.org"]


def parse(text, column=None):
    return parse_list(text, RECIPIENT_HEADERS, column)


@pytest.mark.parametrize(
    "text",
    [
        "Acme Ltd\nBäckerei 7\nc@example.org",
        "\r\nAcme Ltd \r\n\r\n  Bäckerei 7\r\nc@example.org\r\n",
        "Acme Ltd\rBäckerei 7\rc@example.org\r",
        "Acme Ltd, Bäckerei 7, c@example.org",
        "Acme Ltd;Bäckerei 7;c@example.org\n",
        "Acme Ltd,,\nBäckerei 7,,\n,,\nc@example.org,,",
        "Name\nAcme Ltd\nBäckerei 7\nc@example.org",
        "Licensees\n\nName\nAcme Ltd\nBäckerei 7\nc@example.org",
        "id\temail\tRecipient\n1\tx\tAcme Ltd\n2\ty\tBäckerei 7\n3\tz\tc@example.org",
        "sep=;\nname;fee\nAcme Ltd;1,5\nBäckerei 7;2,5\nc@example.org;3,5",
        "Recipients;\n;\nname;seats\nAcme Ltd;1\n;\nBäckerei 7;2\nname;seats\nc@example.org;3",
    ],
)
def test_lists_as_people_save_them(text):
    assert parse(text) == NAMES


@given(
    names=st.lists(st.text("xyé ,;|\"'=", min_size=1).map(lambda name: f"q{name}q"), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_any_names_survive_a_spreadsheet(names, separator, line_end):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator=line_end).writerows([("id", "name"), *enumerate(names)])
    assert parse(file.getvalue()) == names


def test_whole_lines_keep_their_commas():
    assert parse("Acme, Inc.\n\nBolt", "whole-line") == ["Acme, Inc.", "Bolt"]


def test_a_column_can_be_chosen():
    assert (
        parse("name,Firm\na,x\nb,y", "firm")
        == parse("name,Firm\na,x\nb,y", "2")
        == parse("a,x\nb,y", "2")
        == ["x", "y"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Acme, Inc.\nBolt, Ltd", "Line 1 has 2 cells"),
        ("Acme, Inc.", "Line 1 has 2 cells"),
        ("name,id\nAcme, Inc.,1", "Line 2 has more cells"),
        ("name,id\na,1\n,2", "Line 3 .* no entry"),
        ("a\nuser\nb", "Line 2 .* header or an entry"),
        ('name,id\n"a,1\nb,2', "quote"),
        ("\n \n", "empty"),
    ],
)
def test_an_ambiguous_list_is_refused_with_the_line(text, message):
    with pytest.raises(CLMTracingError, match=message):
        parse(text)


def test_csv_cells_never_run_as_formulas():
    written = to_csv([{"name": text, "number": -1} for text in ("=1+1", "@x", " -2", "a;=3")])
    assert list(csv.reader(io.StringIO(written)))[1:] == [
        ["'=1+1", "-1"],
        ["'@x", "-1"],
        ["' -2", "-1"],
        ["a;=3", "-1"],
    ]


def test_a_list_past_the_limit_is_refused_before_it_is_parsed():
    with pytest.raises(CLMTracingError, match="over 2,000,000 lines"):
        parse_list('"\n' * 2_100_000, ["name"])
