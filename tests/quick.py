"""Which cases of a parametrised test run in the quick suite. The others are slow."""

import pytest


def named(cases, quick, others=pytest.mark.slow):
    """For `parametrize`. A case with several arguments is a tuple."""
    cases, quick = list(cases), list(quick)
    assert quick, "no case is quick, so mark the test as slow"
    assert all(case in cases for case in quick), f"not all of {quick} are cases"
    return [
        case
        if case in quick
        else pytest.param(*(case if isinstance(case, tuple) else [case]), marks=others)
        for case in cases
    ]
