import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from repro.data import limits
from repro.data.datasets.visdrone import COLUMNS
from repro.data.parsing.delimited_text import read_rows
from repro.errors import ReproError

CLEAN = "10,20,30.5,40,1,4,0,1\n5,6,7,8,0,0,0,0\n"
HEADER = "bbox_left,bbox_top,bbox_width,bbox_height,score,object_category,truncation,occlusion\n"
VARIATIONS = {
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n,,,,,,,\n"),
    "no last newline": CLEAN.rstrip(),
    "trailing commas": CLEAN.replace("\n", ",\n", 1),
    "spaces": CLEAN.replace(",", "  "),
    "comma and space": CLEAN.replace(",", ", "),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quotes": '"10","20","30.5","40","1","4","0","1"\n"5","6","7","8","0","0","0","0"\n',
    "header": HEADER + CLEAN,
    "title": "Labels of flight 7, 2019\n\n" + HEADER.upper() + CLEAN,
    "comment": "# " + HEADER + CLEAN,
    "exponents": "1.0e+01,2e1,3.05E1,+40.00,1.0,4.0,0,1\n5,6,7,8,0,0,0,0\n",
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "a.txt"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_rows(path, COLUMNS, required=6, **options)

    return read


@pytest.mark.parametrize("text", VARIATIONS.values(), ids=VARIATIONS)
def test_a_variation_reads_as_the_clean_file(read, text):
    assert read(text).values.tolist() == [[10, 20, 30.5, 40, 1, 4, 0, 1], [5, 6, 7, 8, 0, 0, 0, 0]]


@pytest.mark.parametrize("text", ["", "\r\n", "\ufeff", HEADER, "# nothing here\n"])
def test_a_file_may_have_no_rows(read, text):
    assert read(text).values.shape == (0, 8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n" + CLEAN + "1,2,x,4,1,1,0,0\n", "line 4: width is 'x', which is not a number"),
        ("abc,2,3,4,1,1,0,0\n" + CLEAN, "line 1: left is 'abc'"),
        (CLEAN + "1,2,,4,1,1,0,0\n", "line 3: width is ''"),
        (CLEAN + "1,nan,3,4,1,1,0,0\n", "line 3: top is nan, which is not finite"),
        ("inf,2,3,4,1,1,0,0\n", "line 1: left is inf, which is not finite"),
        ("1e30,2,3,4,1,1,0,0\n", "line 1: left is 1e.30; the limit"),
        (CLEAN + "1,2,3,4,1,1\n", "line 3: 6 fields"),
        (CLEAN + "#DIV/0!,2,3,4,1,1,0,0\n", "line 3: left is '#DIV/0!'"),
        ("#N/A,2,3,4,1,1,0,0\n", "line 1: left is '#N/A'"),
        ("1;2;3;4;0,9;1\n1.406;2;3;4;0,9;1\n", "line 2: 1.406 may have a thousands separator"),
        ("1,2,3\n", "line 1: 3 fields"),
        (CLEAN + HEADER, "line 3: left is 'bbox_left'"),
        ("x1,y1,x2,y2,score,class\n1,2,3,4,1,1\n", "line 1: 'x2' is where width belongs"),
        ("a,b,c,d,e,f,g,i\n", "line 1: text, where rows"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_rejected_with_its_line_and_cause(read, content, message):
    with pytest.raises(ReproError, match=rf"a\.txt.*{message}"):
        read(content)


def test_three_decimals_are_decimals_where_other_numbers_have_the_same_mark(read):
    assert read("1,406;20,5;3;4;1;1").values[0, :2].tolist() == [1.406, 20.5]


def test_warnings_name_their_lines(read):
    oddities = read(HEADER + CLEAN + "\n5,6,7,8,0,0,0,0,\n").warnings
    assert [oddity.split("a.txt, ")[1] for oddity in oddities] == [
        "line 1: a header or comment, skipped",
        "line 5: a trailing separator",
        "line 5: repeats line 3",
    ]


def test_limits_on_rows_and_bytes(read):
    assert len(read(CLEAN * 5, most_rows=10).values) == 10
    with pytest.raises(ReproError, match="12 boxes, and the limit is 10"):
        read(CLEAN * 6, most_rows=10)
    with pytest.raises(ReproError, match="bytes, and the limit"):
        read(b"\xff" * (limits.BOXES_PER_IMAGE * limits.ROW_BYTES + 1))


@given(
    st.lists(st.lists(st.floats(-1e6, 1e6), min_size=8, max_size=8), max_size=5),
    st.sampled_from([",", ";", "\t", " ", " , "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_numbers_survive_any_separator(read, rows, separator, end):
    assert read("".join(separator.join(map(repr, row)) + end for row in rows)).values.tolist() == rows


@given(st.text('0123456789,;.e- \t\n"#xn\0', max_size=60))
def test_any_text_is_read_or_rejected_by_name(read, text):
    try:
        assert np.isfinite(read(text).values).all()
    except ReproError as error:
        assert "a.txt" in str(error)
