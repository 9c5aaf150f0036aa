"""Seeded choices for the generators."""

import random


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, make_one, least, most):
        return [make_one() for _ in range(self.randint(least, most))]

    def few(self, population, least, most):
        return self.sample(population, min(len(population), self.randint(least, most)))
