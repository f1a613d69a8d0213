# kt emit: sparse_rows
import kt
from kt import simt


def row_product(columns: kt.In[kt.int32, int], x: kt.In[kt.float32, int], start: int, stop: int) -> float:
    """A warp sums one row."""
    total = 0.0
    for k in range(start + simt.lane(), stop, 32):
        total += x[columns[k]]
    for step in range(5):
        total += simt.shuffle_down(total, 16 >> step)
    return total


@kt.transpile(block=128)
def sparse_rows(
    starts: kt.In[kt.int32, int], columns: kt.In[kt.int32, int], x: kt.In[kt.float32, int], out: kt.Out[kt.float32, int]
):
    row = simt.index() // 32
    if row >= out.shape[0]:
        return
    total = row_product(columns, x, starts[row], starts[row + 1])
    if simt.lane() == 0:
        out[row] = total
