"""Usage accounting: who used the cluster, how efficiently, and at what cost."""
