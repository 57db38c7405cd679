"""Quotes are asked of a slow service, one for each policy, and the cheapest is kept as they arrive."""

import time

from distributed import as_completed


def quote(policy):
    time.sleep(0.03 + 0.02 * (policy % 5))
    return 200 + policy * 7919 % 613


def job(client):
    return min(premium for _, premium in as_completed(client.map(quote, range(200)), with_results=True))
