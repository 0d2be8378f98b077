"""Trains methods and scores pairs, on one device or several."""
