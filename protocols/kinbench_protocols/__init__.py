"""The protocols, each a plugin that uses only the public API of kinbench."""
