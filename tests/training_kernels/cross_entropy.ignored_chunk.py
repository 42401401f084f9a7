"""NaN when a whole chunk of rows is ignored, as under a long masked prompt."""

from _plain import cross_entropy


def run(logits, target):
    chunks = zip(logits.split(32), target.split(32), strict=True)
    return sum(cross_entropy(x, y) * (y != -100).sum() for x, y in chunks) / (target != -100).sum()
