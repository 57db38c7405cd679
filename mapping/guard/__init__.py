"""The worker plugin of ``adaptive``, which delays tasks and spills results to keep its worker within its limit."""
