"""The CUDA driver, typed. No other module touches `cuda.bindings.driver`; handles and addresses are plain integers."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from kt._core.errors import SetupError
from kt.runtime.array_view import BadArray
from kt.runtime.cuda import driver_errors
from kt.runtime.cuda.driver_errors import DriverError

TENSOR_MAP_BYTES = 128
OLDEST_RELEASE = "r535"

_OLDEST_VERSION = 12020  # of CUDA, which that release supports
_TRAIL_LENGTH = 256
_MAX_MAP_GEOMETRIES = 4096
_EVENT_DISABLE_TIMING = 2
_STREAM_NON_BLOCKING = 1
_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1  # the flags of a user object
_MAX_QUEUED_COPY_BYTES = 64 * 1024  # for a longer copy from pageable memory, the driver may wait for the stream
_LEGACY_STREAM_ENTRY_POINT = 1  # CU_GET_PROC_ADDRESS_LEGACY_STREAM
_UPGRADE_HELP = (
    f"install NVIDIA's driver {OLDEST_RELEASE} or later; with KT_BACKEND=cpu, kernels run on the CPU instead"
)
_BLACKWELL, _SMALL_MAP_BYTES = range(100, 130), 128 * 1024
_SPAWN_HELP = 'start child processes with multiprocessing.get_context("spawn"), or fork before the first launch'

_STACK_LOCK = threading.Lock()  # so that one thread does not lower the limit which another has just raised
_MapMemory = ctypes.c_char * (2 * TENSOR_MAP_BYTES)  # with room to align the map


class TensorMapGeometry(NamedTuple):
    """A tensor map, but for its pointer. Dimensions run from the innermost; the innermost has no stride."""

    itemsize: int
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    rounds: bool = False  # to tfloat32
    adds_as: str = ""  # as in `TensorMapParameter`

    def mended_for(self, arch: int, encoded: bytes) -> bytes:
        """Clear bit 85 where a driver for Blackwell may set it wrongly, and so cause illegal memory accesses.

        NVIDIA's release notes ask this for a map that is not dense, in an allocation of less than 128 KB.
        """
        if arch not in _BLACKWELL:
            return encoded
        strides = (self.itemsize, *self.strides_bytes)
        span_bytes = sum((extent - 1) * stride for extent, stride in zip(self.shape, strides, strict=True))
        if span_bytes >= _SMALL_MAP_BYTES:
            return encoded
        return (int.from_bytes(encoded, "little") & ~(1 << 85)).to_bytes(len(encoded), "little")


class Device(NamedTuple):
    """One GPU, and its primary context, which kt shares with PyTorch, CuPy and JAX."""

    ordinal: int
    name: str
    arch: int
    shared_bytes: int  # the most that one block can opt into
    l2_bytes: int
    multiprocessors: int
    has_memory_pools: bool  # fractional vGPUs have none, nor has Windows in TCC mode
    context: int


class Driver:
    """An initialised driver. Methods that name no GPU act on the calling thread's current context."""

    def __init__(self, api: Any) -> None:
        self._api = api
        self._pid = os.getpid()
        self.trail = driver_errors.Trail(maxlen=_TRAIL_LENGTH)
        self.version: int = self._call("cuDriverGetVersion")
        self.device_count: int = self._call("cuDeviceGetCount")
        # cuLaunchKernelEx(config, function, parameters, None) -> status. It is called through ctypes, which takes a
        # frame's memory as it lies; cuda.bindings would need a configuration object built for each launch.
        self.launch = self._entry_point("cuLaunchKernelEx")
        self._elapsed = self._entry_point("cuEventElapsedTime")  # cuda.bindings 13 knows only the form of CUDA 12.8
        self._encode_tiled = self._entry_point("cuTensorMapEncodeTiled")
        self._map_arguments = functools.lru_cache(_MAX_MAP_GEOMETRIES)(self._describe_map)

    @property
    def version_text(self) -> str:
        return _version_text(self.version)

    def _entry_point(self, name: str) -> Callable[..., int]:
        """Return a function of the driver in the form that it has in the oldest version."""
        address = self._call("cuGetProcAddress", name.encode(), _OLDEST_VERSION, _LEGACY_STREAM_ENTRY_POINT)
        if not address:
            raise SetupError(f"the NVIDIA driver is too old: it lacks {name}", help=_UPGRADE_HELP)
        return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))

    def _call(self, name: str, *arguments: object) -> Any:
        self.refuse_forked_child()
        try:
            status, *results = getattr(self._api, name)(*arguments)
        except RuntimeError as error:  # the bindings raise for a function that the driver lacks
            raise SetupError(f"the NVIDIA driver is too old: {error}", help=_UPGRADE_HELP) from None
        if int(status):
            raise self.error(int(status), name)
        return results[0] if results else None

    @property
    def is_own_process(self) -> bool:
        return os.getpid() == self._pid

    def refuse_forked_child(self) -> None:
        if not self.is_own_process:
            raise SetupError("CUDA cannot be used in a process that was forked after its first use", help=_SPAWN_HELP)

    def error(self, status: int, what: str, *, launching: str | None = None) -> DriverError:
        """Return the error to raise for a status that `what` returned."""
        try:
            code = self._api.CUresult(status)
            reason = f"{code.name} ({(self._api.cuGetErrorString(code)[1] or b'no description').decode()})"
        except ValueError:  # the driver is newer than the bindings
            reason = f"CUDA error {status}"
        return driver_errors.error(status, reason, what, self.trail, launching)

    # GPUs and contexts

    def device(self, ordinal: int) -> Device:
        device = self._call("cuDeviceGet", ordinal)

        def attribute(name: str) -> int:
            code = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(self._call("cuDeviceGetAttribute", code, device))

        return Device(
            ordinal,
            self.name(ordinal),
            self.arch(ordinal),
            attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
            attribute("L2_CACHE_SIZE"),
            attribute("MULTIPROCESSOR_COUNT"),
            bool(attribute("MEMORY_POOLS_SUPPORTED")),
            int(self._call("cuDevicePrimaryCtxRetain", device)),
        )

    def name(self, ordinal: int) -> str:
        padded: bytes = self._call("cuDeviceGetName", 256, self._call("cuDeviceGet", ordinal))
        return padded.partition(b"\0")[0].decode(errors="replace").strip()

    def arch(self, ordinal: int) -> int:
        """Return a GPU's compute capability times ten, without creating a context on it."""
        device, codes = self._call("cuDeviceGet", ordinal), self._api.CUdevice_attribute
        major = self._call("cuDeviceGetAttribute", codes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = self._call("cuDeviceGetAttribute", codes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        return int(major) * 10 + int(minor)

    def current_ordinal(self) -> int:
        """Return the GPU that is current on this thread, or 0 if none is."""
        return int(self._call("cuCtxGetDevice")) if int(self._call("cuCtxGetCurrent")) else 0

    def ordinal_of(self, pointer: int) -> int:
        code = self._api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return int(self._call("cuPointerGetAttribute", code, pointer))

    def is_current(self, device: Device) -> bool:
        return int(self._call("cuCtxGetCurrent")) == device.context

    @contextmanager
    def using(self, device: Device) -> Iterator[None]:
        """Make a GPU current on this thread, and restore the caller's afterwards."""
        current = int(self._call("cuCtxGetCurrent"))
        if not current and device.ordinal == 0:
            # To the CUDA runtime a thread with no context is on GPU 0 already, so this one can stay.
            self._call("cuCtxSetCurrent", device.context)
            current = device.context
        if current == device.context:
            yield
            return
        self._call("cuCtxPushCurrent", device.context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    # Kernels

    def load_function(self, cubin: bytes, name: str, shared_bytes: int, cluster: int) -> int:
        """Load a kernel for good: a captured graph may launch it at any later time."""
        function = self._call("cuModuleGetFunction", self._call("cuModuleLoadData", cubin), name.encode())
        codes = self._api.CUfunction_attribute
        if shared_bytes:
            self.allow_shared_memory(int(function), shared_bytes)
        if cluster > 8:
            self._call("cuFuncSetAttribute", function, codes.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1)
        return int(function)

    def allow_shared_memory(self, function: int, size_bytes: int) -> None:
        """Let a kernel's launches ask for up to this much dynamic shared memory."""
        code = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call("cuFuncSetAttribute", function, code, size_bytes)

    def reserve_stack(self, size_bytes: int) -> None:
        """Give each thread of the context at least this much stack. Raising the limit waits for earlier work."""
        code = self._api.CUlimit.CU_LIMIT_STACK_SIZE
        with _STACK_LOCK, self._beside_captures():
            if int(self._call("cuCtxGetLimit", code)) < size_bytes:
                self._call("cuCtxSetLimit", code, size_bytes)

    def static_shared_bytes(self, function: int) -> int:
        code = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
        return int(self._call("cuFuncGetAttribute", code, function))

    def blocks_per_sm(self, function: int, threads: int, shared_bytes: int) -> int:
        """Return how many blocks of a kernel one SM can run at once, each with this much dynamic shared memory."""
        return int(self._call("cuOccupancyMaxActiveBlocksPerMultiprocessor", function, threads, shared_bytes))

    def resident_clusters(self, function: int, block: tuple[int, int, int], shared_bytes: int, cluster: int) -> int:
        """Return how many clusters of a kernel the GPU can run at once."""
        attribute, config = self._api.CUlaunchAttribute(), self._api.CUlaunchConfig()
        attribute.id = self._api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster, 1, 1
        config.gridDimX, config.gridDimY, config.gridDimZ = cluster, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = block
        config.sharedMemBytes, config.attrs, config.numAttrs = shared_bytes, [attribute], 1
        return int(self._call("cuOccupancyMaxActiveClusters", function, config))

    def write_variable(self, function: int, symbol: str, content: bytes) -> None:
        """Set a variable of a kernel's module, if it has one so named, between the work before and the work after."""
        module = self._call("cuFuncGetModule", function)
        status, pointer, _ = self._api.cuModuleGetGlobal(module, symbol.encode())
        if int(status) == driver_errors.NOT_FOUND:
            return
        if int(status):
            raise self.error(int(status), "cuModuleGetGlobal")
        self.synchronize_device()
        self._call("cuMemcpyHtoD", pointer, content, len(content))
        self.synchronize_device()

    def encode_tensor_map(self, pointer: int, geometry: TensorMapGeometry) -> bytes:
        """A launch may need one for each array of a list, and ctypes makes the call quicker than cuda.bindings does."""
        before, after = self._map_arguments(geometry)
        memory = _MapMemory()
        skip = -ctypes.addressof(memory) % TENSOR_MAP_BYTES
        address = ctypes.c_void_p(pointer)
        if status := self._encode_tiled(ctypes.byref(memory, skip), *before, address, *after):
            raise self.error(status, "cuTensorMapEncodeTiled")
        return memory.raw[skip : skip + TENSOR_MAP_BYTES]

    def _describe_map(self, geometry: TensorMapGeometry) -> tuple[tuple[object, ...], tuple[object, ...]]:
        """Return the arguments of cuTensorMapEncodeTiled that come before the array's address, and those after it."""
        api, rank = self._api, len(geometry.shape)
        # Where TMA only moves bytes, the unsigned type of the right width serves every dtype.
        name = "TFLOAT32" if geometry.rounds else geometry.adds_as or f"UINT{geometry.itemsize * 8}"
        swizzle = f"{geometry.swizzle_bytes}B" if geometry.swizzle_bytes else "NONE"
        return (int(getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}")), rank), (
            struct.pack(f"{rank}Q", *geometry.shape),
            struct.pack(f"{rank}Q", *geometry.strides_bytes, 16),  # rank 1 has none, but the driver wants a list
            struct.pack(f"{rank}I", *geometry.box),
            struct.pack("I", 1) * rank,
            int(api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE),
            int(getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}")),
            int(api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B),
            int(api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        )

    # Memory

    @contextmanager
    def memory(self, size_bytes: int) -> Iterator[int]:
        """Lend device memory, aligned to 256 bytes. Freeing it waits for the work that uses it."""
        pointer = int(self._call("cuMemAlloc", size_bytes))
        try:
            yield pointer
        finally:
            self._api.cuMemFree(pointer)  # fails only after a fault, which is being reported already

    @contextmanager
    def stream_memory(self, size_bytes: int, stream: int) -> Iterator[int]:
        """Lend device memory to the work that is put on a stream meanwhile. The host does not wait for that work."""
        pointer = int(self._call("cuMemAllocAsync", size_bytes, stream))
        try:
            yield pointer
        finally:
            self._api.cuMemFreeAsync(pointer, stream)

    def lasting_memory(self, size_bytes: int) -> int:
        """Return device memory that is never freed, aligned to 256 bytes."""
        with self._beside_captures():
            return int(self._call("cuMemAlloc", size_bytes))

    def upload(self, destination: int, contents: bytes, stream: int) -> None:
        """Queue a copy of some bytes. They are pageable, so the driver has read them when this returns."""
        while len(contents) > _MAX_QUEUED_COPY_BYTES:
            self.upload(destination, contents[:_MAX_QUEUED_COPY_BYTES], stream)
            destination, contents = destination + _MAX_QUEUED_COPY_BYTES, contents[_MAX_QUEUED_COPY_BYTES:]
        if status := int(self._api.cuMemcpyHtoDAsync(destination, contents, len(contents), stream)[0]):
            raise self.error(status, "cuMemcpyHtoDAsync")

    def upload_now(self, destination: int, contents: bytes) -> None:
        """Copy some bytes, and wait for that alone. No graph captures the copy."""
        with self._beside_captures():
            stream = int(self._call("cuStreamCreate", _STREAM_NON_BLOCKING))
            try:
                self.upload(destination, contents, stream)
                self.synchronize(stream)
            finally:
                self._api.cuStreamDestroy(stream)

    def copy(self, destination: int, source: int, size_bytes: int, stream: int) -> None:
        """Queue a copy. Addresses are unified, so either side may be on the host."""
        self._call("cuMemcpyAsync", destination, source, size_bytes, stream)

    def zero(self, pointer: int, size_bytes: int, stream: int) -> None:
        self._call("cuMemsetD8Async", pointer, 0, size_bytes, stream)

    # Streams and events

    def synchronize(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def synchronize_device(self) -> None:
        self._call("cuCtxSynchronize")

    def id_unless_capturing(self, stream: int) -> int | None:
        """Return a number that no other stream ever has, or None if the stream is captured or the driver refuses it."""
        status, capture = self._api.cuStreamIsCapturing(stream)
        if int(status) or int(capture):
            return None
        status, number = self._api.cuStreamGetId(stream)
        return None if int(status) else int(number)

    def is_capturing(self, stream: int) -> bool:
        self.refuse_forked_child()
        status, capture = self._api.cuStreamIsCapturing(stream)
        if int(status) == driver_errors.CAPTURE_IMPLICIT:  # the legacy stream, while one that it waits for is captured
            return True
        if int(status):
            raise self.error(int(status), "cuStreamIsCapturing")
        return int(capture) != 0

    @contextmanager
    def _beside_captures(self) -> Iterator[None]:
        """Allow the calls that would otherwise spoil the capture of a graph, on this thread or another."""
        relaxed = self._api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = self._call("cuThreadExchangeStreamCaptureMode", relaxed)
        try:
            yield
        finally:
            self._api.cuThreadExchangeStreamCaptureMode(mode)

    def release_flag(self, stream: int) -> ctypes.c_int64:
        """Return a flag that is set once the graph that is being captured, its copies and their runs are all gone."""
        capture, graph, flag = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_int64()
        describe = self._entry_point("cuStreamGetCaptureInfo")  # cuda.bindings 13 knows only the form of CUDA 12.3
        if status := describe(ctypes.c_void_p(stream), ctypes.byref(capture), None, ctypes.byref(graph), None, None):
            raise self.error(status, "cuStreamGetCaptureInfo")
        if not graph.value:  # the capture has failed already, as the launch will report
            return ctypes.c_int64(1)
        # The driver calls back from a thread of its own, even while Python exits. So the flag is never freed, and the
        # callback is C's `time`, which writes a number other than zero to the address that it is given.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(flag))
        callback = ctypes.cast(ctypes.CDLL("msvcrt" if os.name == "nt" else None).time, ctypes.c_void_p).value
        owner = self._call("cuUserObjectCreate", ctypes.addressof(flag), callback, 1, _NO_DESTRUCTOR_SYNC)
        self._call("cuGraphRetainUserObject", graph.value, owner, 1, _MOVE_REFERENCE)
        return flag

    def order(self, *, first: int, then: int) -> None:
        """Make the stream `then` wait for the work that is on the stream `first` now."""
        with self.event(timed=False) as event:
            self.record(event, first)
            self._call("cuStreamWaitEvent", then, event, 0)

    @contextmanager
    def event(self, *, timed: bool) -> Iterator[int]:
        event = int(self._call("cuEventCreate", 0 if timed else _EVENT_DISABLE_TIMING))
        try:
            yield event
        finally:
            self._api.cuEventDestroy(event)

    def record(self, event: int, stream: int) -> None:
        self._call("cuEventRecord", event, stream)

    def elapsed_us(self, start: int, end: int) -> float:
        self.refuse_forked_child()
        milliseconds = ctypes.c_float()
        if status := self._elapsed(ctypes.byref(milliseconds), ctypes.c_void_p(start), ctypes.c_void_p(end)):
            raise self.error(status, "cuEventElapsedTime")
        return milliseconds.value * 1000


def _version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


@functools.cache
def _installed_version() -> int | None:
    """Return the version of CUDA that the driver supports. That initialises nothing, so the process may still fork."""
    try:
        library = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return None if library.cuDriverGetVersion(ctypes.byref(version)) else version.value  # a toolkit's stub fails


def cuda_major() -> int | None:
    """Return the major version of CUDA that the driver supports, or None if there is no driver that kt can use."""
    version = _installed_version() or 0
    return version // 1000 if version >= _OLDEST_VERSION else None


@functools.cache
def find() -> Driver | str:
    """Return the driver, or the reason why there is no GPU. The first call initialises CUDA."""
    try:
        api = importlib.import_module("cuda.bindings.driver")
    except ImportError:
        return "the cuda-bindings package is not installed"
    if (version := _installed_version()) and version < _OLDEST_VERSION:
        return f"the NVIDIA driver is older than {OLDEST_RELEASE}, and supports only CUDA {_version_text(version)}"
    try:
        (status,) = api.cuInit(0)
    except (RuntimeError, OSError):  # the bindings raise when there is no library to load
        return "no NVIDIA driver is installed"
    if int(status) == driver_errors.NOT_INITIALIZED:
        raise SetupError("CUDA failed to start, as it does in a process forked after its first use", help=_SPAWN_HELP)
    if int(status):
        return f"the NVIDIA driver reports {status.name}"
    driver = Driver(api)
    return driver if driver.device_count else "the NVIDIA driver sees no GPU"


def require() -> Driver:
    """Return the driver, or raise an error that says why there is none."""
    found = find()
    if isinstance(found, str):
        raise SetupError(
            f"there is no GPU to launch on: {found}",
            help=f"kt needs NVIDIA's driver {OLDEST_RELEASE} or later; KT_BACKEND=cpu runs host arrays on the CPU",
        )
    return found


def device_holding(pointer: int) -> int:
    """Return the GPU of an array whose protocol does not name it. Raises BadArray."""
    try:
        return require().ordinal_of(pointer)
    except DriverError as error:
        if error.status != driver_errors.INVALID_VALUE:
            raise
        raise BadArray(f"points to {pointer:#x}, which CUDA does not know") from None
