"""A large part of a joined tensor is computed in its place there."""

import torch

from tests.native.side_by_side import Cases


def test_a_part_is_read_before_the_whole_is_changed():
    def draw():
        return {"x": torch.randint(-2, 3, (128, 8)).float()}

    def case(t):
        part = t.x @ t.x.T
        doubled = 2 * part
        whole = torch.cat([part.flatten(), t.x.flatten()]).mul_(3)
        return doubled + whole.amax()

    cases = Cases({"case": case}, draw)
    assert cases.code.arena_size < 3 * 4 * 128 * 128
    cases.check("case", rtol=0, atol=0)
