from kinbench import About, Method


class Cosine(Method):
    """The cosine of the backbone's embeddings, with no training."""

    about = About(paper="none", licence="MIT", extra_data="none", cost=0)
