"""A simulated shared machine, so that tests of timing never read a clock."""

from random import Random


class BusyMachine:
    """Busy spells of seconds make it up to twice as slow, and every run has some jitter too."""

    def __init__(self, seed, spell=6.0, jitter=0.02, drift=0.0, second_run=1.0):
        self.random, self.clock = Random(seed), 0.0
        self._spell, self._jitter, self._drift, self._second_run = spell, jitter, drift, second_run
        self._slowness, self._until = 1.0, 0.0

    def now(self):
        return self.clock

    def run(self, work):
        start = self.clock
        work *= self.random.lognormvariate(0, self._jitter) * min(8, 1 + self._drift * start)
        while work > (room := (self._until - self.clock) / self._slowness):
            work, self.clock = work - room, self._until
            self._until += self.random.expovariate(1 / self._spell)
            self._slowness = self.random.choice((1, self.random.uniform(1, 2)))
        self.clock += work * self._slowness
        return self.clock - start

    def pair(self, old, new):
        def time_pair(is_new_first):
            first, second = (new, old) if is_new_first else (old, new)
            times = self.run(first), self.run(second * self._second_run)
            return times[::-1] if is_new_first else times

        return time_pair
