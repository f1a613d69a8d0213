# kt emit: escape
import kt
from kt import simt


@kt.transpile(block=(32, 8))
def escape(points: kt.In[kt.complex64, int, int], steps: kt.Disjoint[kt.int32, int, int]):
    row, col = simt.indices()
    if row < points.shape[0] and col < points.shape[1]:
        c = points[row, col]
        z, count = 0j, 0
        while count < 100 and abs(z) <= 2:
            z = z * z + c
            count += 1
        steps[row, col] = count
