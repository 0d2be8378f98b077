"""Every figure, computed from scores. Nothing here imports torch."""
