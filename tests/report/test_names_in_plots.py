import warnings

import pytest
from matplotlib.figure import Figure

from jaxdeleg.report import style


@pytest.fixture
def fonts(monkeypatch):
    """Limits the fonts that plots may use."""

    def fonts(*names):
        monkeypatch.setattr(style, "FONTS", names)
        style._installed_fonts.cache_clear()

    yield fonts
    style._installed_fonts.cache_clear()


def missing_glyphs(label):
    with warnings.catch_warnings(record=True) as caught, style.styled():
        warnings.simplefilter("always")
        figure = Figure(figsize=(2, 1))
        figure.text(0, 0, label)
        style.image(figure)
    return [warning for warning in caught if "missing from" in str(warning.message)]


@pytest.mark.parametrize(
    "name, shown",
    [("通义千问-7B", "TongYiQianWen-7B"), ("サクラ", "sakura"), ("Сайга é", "Сайга é")],
)
def test_a_script_that_no_font_has_is_written_in_latin_letters(fonts, name, shown):
    fonts("DejaVu Sans", "Not installed")
    assert style.short(name) == shown
    assert not missing_glyphs(shown)
    assert bool(missing_glyphs(name)) == (name != shown)


def test_a_further_font_draws_what_the_first_lacks(fonts):
    fonts("DejaVu Sans", "STIXGeneral")  # Both come with Matplotlib; only STIX has this kana.
    assert style.short("の") == "の"
    assert not missing_glyphs("の")


def test_wide_characters_count_twice_in_cutting_a_name(fonts):
    fonts("DejaVu Sans", "STIXGeneral")
    assert (style.short("の" * 4, 6), style.short("abcdefg", 6)) == ("のの…", "abcde…")
