"""Small: each level of pages is fetched slowly, and the client then decides on the next."""

import time


def links(page):
    time.sleep(0.04 + 0.02 * (page % 4))
    return [(page * factor + 1) % 211 for factor in (2, 3, 7)]


def job(client):
    seen, level = set(), {0}
    while level:
        seen |= level
        level = {link for found in client.gather(client.map(links, sorted(level))) for link in found} - seen
    return len(seen)
