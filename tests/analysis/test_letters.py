"""Names in other scripts are drawn, or the report names what is missing."""

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.mathtext import MathTextParser

from rl_runner.analysis import letters
from tests.analysis.synthetic import legend, write_seeds

ALPHA = "\N{GREEK SMALL LETTER ALPHA}"

pytestmark = pytest.mark.filterwarnings("error:Glyph")


@pytest.fixture
def installed(monkeypatch):
    """The system's font files, of which there are none at first."""
    manager, files = font_manager.fontManager, []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: files)
    monkeypatch.setattr(manager, "ttflist", [f for f in manager.ttflist if "mpl-data" in f.fname])
    caches = (letters._family_for, letters._installed_fonts)
    for each in caches:
        each.cache_clear()
    yield files
    for each in caches:
        each.cache_clear()


def font_of_triangles(file, text):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 800))
    pen.lineTo((1000, 0))
    pen.closePath()
    font, names = FontBuilder(1000), [".notdef", "triangle"]
    font.setupGlyphOrder(names)
    font.setupCharacterMap(dict.fromkeys(map(ord, text), "triangle"))
    font.setupGlyf(dict.fromkeys(names, pen.glyph()))
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular", "psName": "Triangles"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    font.save(file)
    return str(file)


def test_a_letter_comes_from_an_installed_font_or_shows_its_code(tmp_path, plot, installed):
    installed.append(font_of_triangles(tmp_path / "triangles.ttf", "基线"))
    write_seeds(tmp_path, [1], keys={"label": f"基线 {ALPHA}"}, env="线")
    write_seeds(tmp_path, [2], keys={"label": "新"}, env="线")
    (axes,) = plot().axes
    assert legend(axes) == [f"基线 {ALPHA}, 1 seed", "<U+65B0>, 1 seed"]
    assert axes.title.get_fontfamily() == ["DejaVu Sans", "Triangles"]
    page = (tmp_path / "report/index.html").read_text(encoding="utf-8")
    assert "No installed font has 新, so" in page
    assert "<td>新</td>" in page


def test_latex_gets_its_symbols_and_what_it_lacks_is_named(tmp_path, tabulate):
    file = tmp_path / "report/summary.tex"
    write_seeds(tmp_path, [1], keys={"label": f"Cafe\N{COMBINING ACUTE ACCENT} {ALPHA}≤Ω"})
    assert tabulate().warnings == []
    symbols = r"Café \ensuremath{\alpha}\ensuremath{\leq}\ensuremath{\Omega} &"
    assert symbols in file.read_text(encoding="utf-8")
    write_seeds(tmp_path, [1], keys={"label": "基线"})
    (warning,) = tabulate().warnings
    assert warning.startswith("summary.tex: pdfLaTeX cannot set 基 线. Use XeLaTeX")
    assert "\n基线 &" in file.read_text(encoding="utf-8")


def test_each_symbol_is_the_letter_that_it_stands_for():
    symbols = {k: v[12:-1] for k, v in letters.LATEX_MATH.items() if "mathrm" not in v}
    del symbols["\u03a2"]  # a gap among the capitals
    drawn = MathTextParser("path").parse(f"${' '.join(symbols.values())}$").glyphs
    found = dict(zip(symbols, (chr(glyph[2]) for glyph in drawn), strict=True))
    # Matplotlib draws TeX's two epsilons alike.
    assert {letter for letter in found if found[letter] != letter} <= {"ϵ"}
