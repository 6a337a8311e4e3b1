from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from octavo.quantizer.planning.min_cut import FLOAT, MinCut


@given(st.integers(0, 9999))
def test_the_cut_finds_the_cheapest_of_all_labellings(seed):
    random, things, cut = np.random.default_rng(seed), list("abcdef"), MinCut()
    in_float = dict(zip(things, random.uniform(1, 5, 6), strict=True))
    touched, mixed = ([(random.choice(things, 2).tolist(), random.uniform(0, 6)) for _ in range(6)] for _ in range(2))
    mixed[0][0].append(FLOAT)
    for thing, cost in in_float.items():
        cut.if_float(thing, cost)
    for group, cost in touched:
        cut.if_any_integer(group, cost)
    for group, cost in mixed:
        cut.if_mixed(group, cost)
    cut.require("a", "b")

    def total(chosen):
        if "a" in chosen and "b" not in chosen:
            return np.inf
        return (
            sum(cost for thing, cost in in_float.items() if thing not in chosen)
            + sum(cost for group, cost in touched if any(thing in chosen for thing in group))
            + sum(cost for group, cost in mixed if len({thing in chosen for thing in group}) > 1)
        )

    assert total(cut.integers()) == pytest.approx(min(total(c) for n in range(7) for c in combinations(things, n)))
