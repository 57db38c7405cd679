"""Who used the cluster, how well, and what it cost."""
