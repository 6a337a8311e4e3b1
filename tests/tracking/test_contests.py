"""Two publishers on different machines, each of which stalls before one of its writes to the registry."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from octavo.tracking.registry import history
from octavo.tracking.registry.champion import Contest
from octavo.tracking.registry.duel import Duel
from octavo.tracking.store.client import Store
from octavo.tracking.store.location import locate
from tests.tracking.builders import model_file, put, result_for

WRITES = ("set_registered_model_tag", "set_registered_model_alias")


class Stalling:
    """A client on which a contest runs until it first calls `write`, and goes on at `finish`."""

    def __init__(self, client, write):
        self._client, self._write = client, write
        self._stalled, self._released = threading.Event(), threading.Event()

    def __getattr__(self, name):
        if name == self._write:
            self._stalled.set()
            self._released.wait()
        return getattr(self._client, name)

    def start(self, pool, contest):
        self._outcome = pool.submit(replace(contest, store=replace(contest.store, client=self)).decide)
        self._outcome.add_done_callback(lambda _: self._stalled.set())
        self._stalled.wait()

    def finish(self):
        self._released.set()
        self._outcome.exception()

    def check(self):
        self._outcome.result()


@pytest.mark.parametrize("alias", ["champion", "champion-portable"])
def test_the_better_version_ends_with_the_alias_wherever_the_two_stall(root, client, alias):
    store, contests = Store(client, locate(root=root)), []
    for seed, top1 in enumerate((84, 80)):
        made, result = put(root, seed, top1=top1), result_for(model_file(root / "files", seed), top1=top1)
        version, run = client.get_model_version("net", made.version), client.get_run(made.run_id)
        contests.append(Contest(store, alias, version, run, Duel(store, result, None, {})))

    for order in itertools.product(itertools.product(WRITES, repeat=2), (1, -1), (1, -1)):
        writes, starting, finishing = order
        model = client.get_registered_model("net")
        for key in model.tags:
            client.delete_registered_model_tag("net", key)
        for each in model.aliases:
            client.delete_registered_model_alias("net", each)

        machines = [Stalling(client, write) for write in writes]
        with ThreadPoolExecutor(2) as pool:
            for machine, contest in list(zip(machines, contests, strict=True))[::starting]:
                machine.start(pool, contest)
            for machine in machines[::finishing]:
                machine.finish()
        for machine in machines:
            machine.check()

        last = history.moves(store, "net", alias)[-1]
        assert (int(client.get_model_version_by_alias("net", alias).version), last.version) == (1, 1), order
