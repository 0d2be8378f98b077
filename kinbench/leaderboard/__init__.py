"""Leaderboard entries, their ranking and their tables."""
