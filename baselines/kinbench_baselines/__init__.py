"""The published baselines, each a plugin that uses only the public API of kinbench."""
