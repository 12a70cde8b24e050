import numpy as np

from tests.operators.sample import sample


def samples():
    def statistics(y):
        """The products of the rows, and the diagonal's mean, which a plain QR makes negative."""
        return y @ y.T / 4, np.diagonal(y).mean()

    def expected():
        return np.eye(200), 0.0

    made = sample("OrthogonalFill", [], expected, wrt=(), shape=[200, 210], gain=2.0)
    yield made.but(statistics=statistics)
