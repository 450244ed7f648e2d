from dataclasses import fields

import numpy as np
import pytest

from jaxdeleg.errors import InputError
from jaxdeleg.tables import describe, load


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file below a fresh folder, and returns its path."""

    def write(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def refusal():
    """Returns the message with which `load` refuses its arguments, checking that it is one line."""

    def refusal(*arguments, **options):
        with pytest.raises(InputError) as caught:
            load(*arguments, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return refusal


@pytest.fixture
def assert_same():
    def assert_same(table, other):
        for name in {field.name for field in fields(table)} - {"name", "notes"}:
            np.testing.assert_array_equal(getattr(table, name), getattr(other, name), err_msg=name)

    return assert_same


@pytest.fixture
def accuracies():
    return lambda table: {agent["name"]: agent["accuracy"] for agent in describe(table)["agents"]}
