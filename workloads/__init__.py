"""What runs on the cluster: built-in workloads and the user's own job."""
