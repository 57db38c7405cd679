"""Graph traversals in supersteps, on partitioned CSR arrays."""
