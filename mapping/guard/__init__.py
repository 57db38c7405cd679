"""The defence inside each worker, which comes with ``adaptive``."""
