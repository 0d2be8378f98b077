"""Encodes each face once and scores pairs by index."""
