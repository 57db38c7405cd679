"""Bokeh figures of stored runs, and the HTML report."""
