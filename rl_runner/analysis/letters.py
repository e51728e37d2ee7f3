"""Letters that Matplotlib's font or plain LaTeX lacks. Each is drawn, or else named."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

_CODE = re.compile(r"<U\+([0-9A-F]{4,6})>")
_MOST_NAMED = 12
_IN_PDFLATEX = re.compile("[\x00-\u017f\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u20ac]")
_GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon varphi chi psi omega"
)
_CAPITALS = (
    "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P Sigma Sigma T Upsilon Phi X Psi Omega"
)
_MATH = {
    **{chr(0x3B1 + place): name for place, name in enumerate(_GREEK.split())},
    **{chr(0x391 + place): name for place, name in enumerate(_CAPITALS.split())},
    **dict(zip("ϵϕ≤≥≠≈∞", ["epsilon", "phi", "leq", "geq", "neq", "approx", "infty"], strict=True)),
    **{"→": "rightarrow", "←": "leftarrow", "\N{MINUS SIGN}": "-"},
}
LATEX_MATH = {
    letter: rf"\ensuremath{{\{name}}}" if len(name) > 1 else rf"\ensuremath{{\mathrm{{{name}}}}}"
    for letter, name in _MATH.items()
}


def advice_for_latex(text: str) -> str:
    """Empty, if pdfLaTeX can set all of it."""
    if not (others := _IN_PDFLATEX.sub("", text)):
        return ""
    return (
        f"pdfLaTeX cannot set {_listed(others)}. Use XeLaTeX or LuaLaTeX with a font that has "
        "them, such as the package ctex gives for Chinese, or rename with report.labels."
    )


def drawable(text: str) -> str:
    """A letter that no installed font has becomes its code, since boxes all look alike."""
    return "".join(
        letter if letter == "\n" or _family_for(letter) else f"<U+{ord(letter):04X}>"
        for letter in unicodedata.normalize("NFC", text)
    )


def families_for(texts: Iterable[str]) -> list[str]:
    """The figure's own font, and those that fill its gaps."""
    letters = dict.fromkeys("a" + "".join(texts).replace("\n", ""))
    return list(dict.fromkeys(filter(None, map(_family_for, letters))))


def advice_for_figure(texts: Iterable[str]) -> str:
    """Empty, unless `drawable` has left a code in them."""
    codes = _CODE.findall("".join(texts).replace("\n", ""))
    if not (letters := [chr(min(int(code, 16), 0x10FFFF)) for code in codes]):
        return ""
    return (
        f"No installed font has {_listed(letters)}, so the figure shows codes such as "
        f"<U+{codes[0]}>. Install a font that has them, such as Noto Sans CJK for Chinese, or "
        "rename with report.labels."
    )


def _listed(letters: Iterable[str]) -> str:
    shown = [each if each.isprintable() else ascii(each) for each in dict.fromkeys(letters)]
    return " ".join(shown[:_MOST_NAMED]) + " and others" * (len(shown) > _MOST_NAMED)


@cache
def _family_for(letter: str) -> str | None:
    from matplotlib import font_manager as fonts  # a study writes its table without Matplotlib

    own = fonts.get_font(fonts.findfont(fonts.FontProperties()))
    if ord(letter) in own.get_charmap():
        return own.family_name
    for family, letters in _installed_fonts().items():
        if ord(letter) in letters:
            return family
    return None


@cache
def _installed_fonts() -> dict[str, frozenset[int]]:
    """Looked for afresh, since Matplotlib's list lacks what was installed after its first use."""
    from matplotlib import font_manager as fonts

    for file in set(fonts.findSystemFonts()) - {font.fname for font in fonts.fontManager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):  # as one of coloured pictures
            fonts.fontManager.addfont(file)
    families = {font.name for font in fonts.fontManager.ttflist if font.style == "normal"}
    found = {}
    for family in sorted(families, key=lambda name: ("Sans" not in name, name)):
        if "lastresort" not in family.lower().replace(" ", ""):  # which has a box for everything
            with suppress(OSError, RuntimeError, ValueError):
                wanted = fonts.FontProperties(family=[family])
                file = fonts.findfont(wanted, fallback_to_default=False)
                found[family] = frozenset(fonts.get_font(file).get_charmap())
    return found
