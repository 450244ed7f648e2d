import numpy as np
import pytest

from jaxdeleg.tables.means import agent_means


def test_axes_of_one_name_must_have_one_length():
    assert agent_means(np.ones((4, 2, 1)), np.ones((4, 2, 1), bool)).tolist() == [1, 1]
    with pytest.raises(AssertionError, match=r"agent_means: available has the shape \(4, 2, 1\)"):
        agent_means(np.ones((1, 2, 1)), np.ones((4, 2, 1), bool))
