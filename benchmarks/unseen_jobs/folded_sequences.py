"""Small: tasks of unequal length fill a table in pure Python, and the client takes each as it ends."""

import random

from distributed import as_completed


def longest_palindrome(seed):
    chance = random.Random(seed)
    letters = chance.choices("ACGT", k=chance.randrange(500, 1300))
    above = [0] * (len(letters) + 1)
    for letter in reversed(letters):
        row = [0]
        for at, other in enumerate(letters):
            row.append(above[at] + 1 if letter == other else max(row[at], above[at + 1]))
        above = row
    return above[-1]


def job(client):
    return sum(length for _, length in as_completed(client.map(longest_palindrome, range(50)), with_results=True))
