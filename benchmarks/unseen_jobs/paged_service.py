"""Small: tasks mostly wait for a slow service, and the client submits a second task as each page arrives."""

import json
import time

from distributed import as_completed


def fetch(page):
    time.sleep(0.05 + 0.02 * (page % 7))
    return json.dumps([{"id": page * 4000 + at, "tags": ["a", "b"][: at % 3]} for at in range(4000)])


def count_tags(text):
    return sum(len(record["tags"]) for record in json.loads(text))


def job(client):
    counts = [client.submit(count_tags, page) for page in as_completed(client.map(fetch, range(90)))]
    return sum(client.gather(counts))
