"""The cheapest way to label things float or integer, by a minimum cut.

Each thing is a vertex, and each cost an edge. A cut parts the vertices into FLOAT's side and INTEGER's, and pays for
every edge that leads from the first to the second. An edge of infinite cost is never cut, so it states a rule
(Kolmogorov and Zabih, 2004).
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

FLOAT, INTEGER = 0, 1  # the source and the sink, which also stand for things whose label is fixed
RESOLUTION = 1e9  # capacities are whole numbers of 32 bits


class MinCut:
    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {FLOAT: FLOAT, INTEGER: INTEGER}
        self._edges: list[tuple[int, int, float]] = []

    def if_any_integer(self, things: Sequence[Hashable], cost: float) -> None:
        """Paid once, however many are integer: any of them pulls a shared vertex over to its side."""
        hub = self._number(object())
        self._edges += [(FLOAT, hub, cost), *((hub, self._number(thing), np.inf) for thing in things)]

    def if_float(self, thing: Hashable, cost: float) -> None:
        self._edges.append((self._number(thing), INTEGER, cost))

    def if_mixed(self, things: Sequence[Hashable], cost: float) -> None:
        """Where some are float and some integer."""
        start, end = self._number(object()), self._number(object())
        self._edges.append((start, end, cost))
        for number in map(self._number, things):
            self._edges += [(number, start, np.inf), (end, number, np.inf)]

    def require(self, thing: Hashable, needed: Hashable) -> None:
        """`thing` can be integer only if `needed` is."""
        self._edges.append((self._number(needed), self._number(thing), np.inf))

    def integers(self) -> set[Hashable]:
        """Of equally cheap labellings, the one with the most integers."""
        if not self._edges:
            return set()
        tails, heads, costs = map(np.array, zip(*self._edges, strict=True))
        all_float = costs[heads == INTEGER].sum()  # no minimum cut costs more
        capacities = np.minimum(costs / max(all_float, 1e-30) * RESOLUTION / 2, RESOLUTION).astype(np.int64)
        graph = coo_array((capacities, (tails, heads)), shape=(len(self._numbers),) * 2).tocsr()
        graph.data = graph.data.clip(max=RESOLUTION).astype(np.int32)
        left = (graph - maximum_flow(graph, FLOAT, INTEGER).flow) > 0
        reached = set(breadth_first_order(left, FLOAT, return_predecessors=False))
        return {thing for thing, number in self._numbers.items() if number not in reached}

    def _number(self, thing: Hashable) -> int:
        return self._numbers.setdefault(thing, len(self._numbers))
