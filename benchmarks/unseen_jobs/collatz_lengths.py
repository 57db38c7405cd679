"""Small: futures compute in pure Python."""


def longest(first):
    most = 0
    for start in range(first, first + 4000):
        number, steps = start, 0
        while number > 1:
            number, steps = 3 * number + 1 if number % 2 else number // 2, steps + 1
        most = max(most, steps)
    return most


def job(client):
    return max(client.gather(client.map(longest, range(1, 800_000, 4000))))
