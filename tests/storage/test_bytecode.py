"""What is read from a module's code, under whichever Python runs the tests."""

from rl_runner.storage.sources.bytecode import Uses

MODULE = """
import os, os.path as paths
from . import sibling
from ..kit.pay import RATE
SIZE, HOME = 3, os.environ["project_home"]
LEVEL = -1
NAME = "maze"
MODELS = ["arm.xml", "leg.xml", "hand.xml"]
SEEN = []
BEST = None

class Maze:
    WIDTH = 5.0

    def step(self):
        global LEVEL
        import late
        LEVEL, self.steps, name = os.getenv("bonus"), 0, "DETOUR"
        return os.environ.get(name), settings.sizes["width"], "late.txt"
"""


def test_a_modules_imports_texts_variables_and_names():
    uses = Uses(compile(MODULE, "", "exec"))
    assert {"os", "os.path", ".sibling", "..kit.pay", "..kit.pay.RATE", "late"} <= uses.imports
    assert uses.variables == {"project_home", "bonus", "DETOUR"}
    assert {"arm.xml", "maze"} <= uses.texts_at_import
    assert "late.txt" in uses.texts - uses.texts_at_import
    assert {"NAME", "WIDTH"} <= uses.constants - uses.state
    assert "HOME" not in uses.constants
    assert {"LEVEL", "SEEN", "BEST", "steps"} <= uses.state
    assert ["global", "settings", "sizes", ("width",)] in uses.chains
