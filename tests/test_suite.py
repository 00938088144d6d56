"""What the other tests rely on."""

import sys
from types import ModuleType

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.helpers import write


def drawn_integers():
    drawn = []

    @seed(0)
    @settings(max_examples=300)
    @given(st.integers(10**9, 2 * 10**9))
    def draw(number):
        drawn.append(number)

    draw()
    return drawn


def test_hypothesis_draws_the_same_whatever_is_imported(tmp_path, monkeypatch):
    before = drawn_integers()
    module = ModuleType("literals")
    module.__file__ = str(write(tmp_path / "literals.py", f"NUMBERS = {list(range(10**9, 2 * 10**9, 10**7 + 1))}"))
    monkeypatch.setitem(sys.modules, "literals", module)
    assert drawn_integers() == before
