import numpy as np
import pytest

from jaxdeleg.tables import synthetic
from jaxdeleg.tables.arrays import Items

FILLER = 9


@pytest.mark.parametrize("first, second", [(0, 2), (2, 0), (1, 3), (4, 1), (4, 3), (0, 0)])
def test_joined_batches_keep_their_order_and_put_all_padding_last(first, second):
    items = Items.of(synthetic([0.6, 0.9], items=FILLER), FILLER + 1)
    items = items.replace(label=np.arange(FILLER + 1))

    def batch(start, count, room):
        return items.take(
            np.r_[start : start + count, [FILLER] * (room - count)].astype(int), count
        )

    joined, padding = batch(0, first, 4) + batch(4, second, 3), 7 - first - second
    assert joined.label.tolist() == [*range(first), *range(4, 4 + second), *[FILLER] * padding]
    assert joined.real.tolist() == [True] * (first + second) + [False] * padding
