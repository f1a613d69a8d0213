"""cuTile's ahead-of-time interface: describe a kernel's arguments by constraints, and export it as a cubin."""

from kt.compilation._constraints import (
    ArrayConstraint,
    ConstantConstraint,
    ConstantValue,
    DataclassConstraint,
    ListConstraint,
    MulticastArrayConstraint,
    ParameterConstraint,
    ScalarConstraint,
    TupleConstraint,
)
from kt.compilation._export import ExportedKernel, export_kernel
from kt.compilation._signature import CallingConvention, KernelSignature, demangle_kernel_name, mangle_kernel_name

__all__ = [
    "ArrayConstraint", "CallingConvention", "ConstantConstraint", "ConstantValue", "DataclassConstraint",
    "ExportedKernel", "KernelSignature", "ListConstraint", "MulticastArrayConstraint", "ParameterConstraint",
    "ScalarConstraint", "TupleConstraint", "demangle_kernel_name", "export_kernel", "mangle_kernel_name",
]  # fmt: skip
