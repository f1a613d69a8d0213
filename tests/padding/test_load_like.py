"""`load_like` broadcasts an array of another shape, or refuses it."""

import numpy as np
import pytest

import kt
from cpp.tools import export
from language.modules import import_text
from support import assert_equal, poisoned, refused, sample


@kt.transpile
def copy(z: kt.Partition, x: kt.In):
    z.store(kt.load_like(x, z))  # <-


def test_missing_axes_and_declared_extents_of_one_broadcast():
    @kt.transpile
    def add(z: kt.Partition, row: kt.In, column: kt.In[kt.float32, int, 1], number: kt.In):
        z.store(kt.load_like(row, z) + kt.load_like(column, z) + kt.load_like(number, z))

    z, row, column, number = poisoned((9, 20)), sample(20), sample((9, 1)), sample(())
    add(kt.partition(z, (4, 8)), row, column, number)
    assert_equal(z, row + column + number)


def test_a_view_that_the_caller_broadcasts():
    z, x = poisoned((9, 20)), np.broadcast_to(sample(20), (9, 20))
    copy(kt.partition(z, (4, 8)), x)
    assert_equal(z, x)


@pytest.mark.parametrize("shape", [(1, 8), (4, 7), (5, 8), (7,)])
def test_a_launch_refuses_another_shape(shape):
    z = poisoned((4, 8))
    for _ in range(2):  # so that the launches before it have taken the fast path
        copy(kt.partition(z, (4, 8)), sample(z.shape))
    with pytest.raises(kt.LaunchError, match=r"`x`.*`load_like` reads it like `z`, which has shape \(4, 8\)"):
        copy(kt.partition(z, (4, 8)), sample(shape))


def test_a_higher_rank_is_refused():
    with refused(match="cannot broadcast"):
        copy(kt.partition(poisoned(8), (8,)), sample((1, 8)))


def test_an_array_that_only_some_launches_read_is_tested_where_it_is_read(monkeypatch):
    @kt.transpile
    def maybe(z: kt.Partition, x: kt.In, stop: int):
        if stop > 0:
            z.store(kt.load_like(x[:stop], z))

    monkeypatch.setenv("KT_CHECK", "1")  # a failed assertion would otherwise end the CUDA context
    z, x = poisoned(8), sample(12)
    maybe(kt.partition(z, (4,)), x, 0)
    maybe(kt.partition(z, (4,)), x, 8)
    assert_equal(z, x[:8])
    with pytest.raises(kt.CheckError, match="`load_like` needs .* the shape of `z`"):
        maybe(kt.partition(z, (4,)), x, 7)


def test_an_exported_launcher_refuses_another_shape(tmp_path):
    source = """
        import kt

        @kt.transpile
        def copy(z: kt.Partition[kt.float32, int], x: kt.In[kt.float32, int]):
            z.store(kt.load_like(x, z))
    """
    import_text(tmp_path / "like.py", source)
    assert export(f"{tmp_path}/like.py:copy", tmp_path, "--arg", "z=float32[64]/[32]") == 0
    assert "x.shape[0] must equal z.shape[0]" in (tmp_path / "copy.cu").read_text()
