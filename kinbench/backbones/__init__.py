"""Pretrained face networks, as trainable torch modules."""
