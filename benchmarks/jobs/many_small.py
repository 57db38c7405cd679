"""400 requests of 30 ms that need no memory. A strategy that leaves the small workers idle takes twice as long."""

import time

REQUESTS = 400
EXPECTED = REQUESTS**2


def request(number):
    time.sleep(0.03)
    return 2 * number + 1


def job(client):
    replies = client.map(request, range(REQUESTS))
    return sum(client.gather(replies))
