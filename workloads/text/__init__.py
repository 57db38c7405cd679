"""Batches of text queries, answered in supersteps over a distributed inverted index."""
