"""Where tasks run: the strategies, the core that asks them, and the plugin that applies it."""
