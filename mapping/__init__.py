"""Task placement: the strategies, the core that calls them, the scheduler plugin and the workers' memory guard."""
