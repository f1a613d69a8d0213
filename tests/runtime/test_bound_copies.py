"""No copy of a bound launch silently works on the original's arrays."""

import copy
import pickle

import cloudpickle
import numpy as np
import pytest
from sample_kernels import scale

import kt


class Model:
    def __init__(self, library):
        self.x, self.out = library.ones(64, dtype=library.float32), library.zeros(64, dtype=library.float32)
        self.bind()

    def bind(self):
        self.step = scale.bind(1, self.x, self.out, 2.0)


@pytest.fixture(params=["numpy", "torch", "numpy, checked"])
def model(request, monkeypatch):
    """A checked launch has no generated code."""
    library, _, checked = request.param.partition(", ")
    monkeypatch.setenv("KT_CHECK", "1" if checked else "0")
    return Model(pytest.importorskip(library))


def test_a_deep_copy_refuses_to_launch_until_it_is_bound_again(model):
    first = copy.deepcopy(model)
    for each in (first, copy.deepcopy(first)):
        with pytest.raises(kt.LaunchError, match=r"(?s)copy of a bound launch of `scale`.*bind the kernel again"):
            each.step()
    first.bind()
    first.step()
    assert (first.out == 2).all() and not model.out.any()
    model.step()
    assert (model.out == 2).all()


def test_a_shallow_copy_shares_the_arrays(model):
    copy.copy(model.step)()
    assert np.all(np.asarray(model.out) == 2)


@pytest.mark.parametrize("pickler", [pickle, cloudpickle])
def test_a_pickle_is_refused_by_name(model, pickler):
    with pytest.raises(kt.Error, match="bound launch of `scale` cannot be pickled"):
        pickler.dumps(model)
