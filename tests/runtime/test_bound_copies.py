"""A copy of a bound launch works on the copies of its arguments."""

import copy
import pickle
import weakref

import cloudpickle
import numpy as np
import pytest
from sample_kernels import scale

import kt

COPIERS = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "cloudpickle": lambda value: pickle.loads(cloudpickle.dumps(value)),
}


@kt.autotune({"TILE": [64]})
@kt.transpile
def double(x, out: kt.Partition, TILE: kt.Constant[int]):
    out.store(kt.load(x, (0,), (TILE,)) * 2)


class Model:
    def __init__(self, library, bind):
        self.x, self.out = library.ones(64, dtype=library.float32), library.zeros(64, dtype=library.float32)
        self.step = bind(self)

    def grid(self, p):
        return kt.cdiv(len(self.x), p.TILE)


BINDERS = {
    "plain": lambda model: scale.bind(1, model.x, model.out, factor=2.0),
    "a grid that leads back to the model": lambda model: scale.bind(model.grid, model.x, model.out, 2.0),
    "tuned, with a derived grid": lambda model: double.bind(None, model.x, kt.partition(model.out, 64)),
}


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("binder", BINDERS)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_copy_launches_on_its_own_arrays(library, binder, copier):
    model = Model(pytest.importorskip(library), BINDERS[binder])
    first = COPIERS[copier](model)
    second = COPIERS[copier](first)
    for value, each in enumerate((first, second), 2):
        each.x[:] = value
        each.step()
    assert [each.out.tolist() for each in (model, first, second)] == [[value] * 64 for value in (0, 4, 6)]
    model.step()
    assert [each.out[0] for each in (model, first, second)] == [2, 4, 6]


def test_a_shallow_copy_shares_the_arrays_and_a_deep_one_lets_them_go():
    out = np.zeros(64, np.float32)
    step, alive = scale.bind(1, np.ones(64, np.float32), out, 2.0), weakref.ref(out)
    copy.copy(step)()
    assert (out == 2).all()
    step = copy.deepcopy(step)
    del out
    assert alive() is None
