"""Small: slow requests are made in rounds, and those that were refused are made again."""

import time


def request(number, attempt):
    time.sleep(0.03 + 0.015 * (number % 5))
    return (number * 7 + attempt * 3) % 5 < 3


def job(client):
    waiting, attempts = list(range(160)), 0
    while waiting:
        accepted = client.gather(client.map(request, waiting, attempt=attempts))
        waiting = [number for number, done in zip(waiting, accepted, strict=True) if not done]
        attempts += 1
    return attempts
