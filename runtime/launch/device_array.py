"""`kt.to_device`: an array that stays where kernels run, for programs that use no GPU array library."""

from __future__ import annotations

import weakref
from contextlib import ExitStack
from typing import Any

from kt._core.dtypes import as_dtype
from kt._core.errors import LaunchError
from kt.runtime.array_view import HOST, ArrayView, Library, make_geometry
from kt.runtime.arrays import dlpack, recognize
from kt.runtime.launch import backends
from kt.runtime.launch.backends import Gpu

_LIBRARY = Library("kt", lambda ordinal: 0)  # its work goes on the default stream
_NO_ORDERING = (None, -1, 0, 1)  # DLPack's consumers that want none, or that are on the default stream too


class DeviceArray:
    """A C-ordered array on a GPU, or on the host where kernels run on the CPU. Other libraries take it by DLPack."""

    def __init__(self, host: Any, gpu: Gpu | None) -> None:
        """Take over a C-ordered NumPy array if there is no GPU, and copy it if there is."""
        if (dtype := as_dtype(host.dtype)) is None:
            raise LaunchError(
                f"kt.to_device got an array of {host.dtype}, which kt lacks",
                help="convert it to a bool, integer or float dtype",
            )
        self.shape: tuple[int, ...] = host.shape
        self.dtype: Any = host.dtype
        self.ndim: int = host.ndim
        self.size: int = host.size
        self.nbytes: int = host.nbytes
        self._gpu, self._host = gpu, None if gpu else host
        self._pointer: int = self._upload(gpu, host) if gpu else host.ctypes.data
        device = gpu.device.ordinal if gpu else HOST
        self._geometry = make_geometry(
            self._pointer, dtype, host.shape, None, device=device, read_only=False, library=_LIBRARY
        )

    def _upload(self, gpu: Gpu, host: Any) -> int:
        cuda, memory = gpu.driver, ExitStack()
        with cuda.using(gpu.device):
            pointer = memory.enter_context(cuda.memory(max(self.nbytes, 1)))
            weakref.finalize(self, _free, gpu, memory).atexit = False
            if self.nbytes:
                cuda.copy(pointer, host.ctypes.data, self.nbytes, 0)
                cuda.synchronize(0)
        return pointer

    def numpy(self) -> Any:
        """Wait for all work on the GPU, and return a copy on the host."""
        import numpy

        if self._gpu is None:
            return numpy.array(self._host)
        host, cuda = numpy.empty(self.shape, self.dtype), self._gpu.driver
        if self.nbytes:
            with cuda.using(self._gpu.device):
                cuda.synchronize_device()
                cuda.copy(host.ctypes.data, self._pointer, self.nbytes, 0)
                cuda.synchronize(0)
        return host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a DeviceArray cannot become a NumPy array without a copy")
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._geometry)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported only as it is; its .numpy() is a copy on the host")
        if self._gpu and stream is not None and stream not in _NO_ORDERING:
            with self._gpu.driver.using(self._gpu.device):
                self._gpu.driver.order(first=0, then=stream)
        return dlpack.export(view(self), versioned=max_version is not None and max_version[0] >= 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return to_device, (self.numpy(),)  # a copy must not share the pointer that this one frees

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        place = f"GPU {self._gpu.device.ordinal}" if self._gpu else "the CPU"
        return f"<kt.DeviceArray {self.dtype}{list(self.shape)} on {place}>"


def _free(gpu: Gpu, memory: ExitStack) -> None:
    if gpu.driver.is_own_process:
        with gpu.driver.using(gpu.device):
            memory.close()


def view(array: DeviceArray) -> ArrayView:
    return ArrayView(array._pointer, array._geometry, array)


recognize.register(DeviceArray, view)


def to_device(array: Any, device: int | None = None) -> DeviceArray:
    """Copy anything that NumPy can make an array of to a GPU: the current one, unless `device` gives an ordinal.

    Where kernels run on the CPU the copy stays on the host, so that one program serves both.
    """
    import numpy

    backend = backends.choose(None)
    gpu = backend if isinstance(backend, Gpu) else None
    if gpu and device is not None:
        if type(device) is not int or not 0 <= device < gpu.driver.device_count:
            raise LaunchError(
                f"kt.to_device got device={device!r}, but the GPUs are 0 to {gpu.driver.device_count - 1}"
            )
        gpu = backends.gpu(device)
    try:
        host = (numpy.asarray if gpu else numpy.array)(array, order="C")
    except (TypeError, ValueError) as error:
        raise LaunchError(
            f"kt.to_device cannot make a host array of a {type(array).__name__}: {error}",
            help="kernels take PyTorch's, CuPy's and JAX's arrays as they are",
        ) from None
    return DeviceArray(host, gpu)
