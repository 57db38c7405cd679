"""Finding, shipping and reading the files that workloads take."""
