from kmatrix.cli.tables import columns


def test_columns_line_up_and_text_stays_text():
    rows = [("漢", "1", "[bold]:smile:"), ("abc", "100", "\x1b[2J")]
    assert columns(rows, right=[1]).splitlines() == ["漢     1  [bold]:smile:", "abc  100  \\x1b[2J"]


def test_wrapping_breaks_between_words_only():
    assert columns([("a", "word " * 16)], indent=2, wrap=True) == "  a  " + "word " * 14 + "word\n     word"
    path = "/long" * 30
    assert columns([("a", f"see {path}")], wrap=True) == f"a  see\n   {path}"
