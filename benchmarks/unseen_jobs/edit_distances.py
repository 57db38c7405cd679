"""Small: pure Python, in 48 tasks of unlike lengths that hold the GIL throughout."""

import random


def distance(seed):
    chance = random.Random(seed)
    left, right = (chance.choices("ACGT", k=500 + 90 * (seed % 8)) for _ in range(2))
    above = list(range(len(right) + 1))
    for row, letter in enumerate(left, 1):
        line = [row]
        for at, other in enumerate(right):
            line.append(min(line[-1] + 1, above[at + 1] + 1, above[at] + (letter != other)))
        above = line
    return above[-1]


def job(client):
    return sum(client.gather(client.map(distance, range(48))))
