"""Every use of numba's private API: compile options, array internals and the OpenMP launcher.

`tests/engines/test_numba_adapter.py` checks each assumption against the installed numba.
"""

import hashlib
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, typeof, types
from numba.core import cgutils
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from qhybrid import compiler

__all__ = [
    "VECTOR_BYTES",
    "ArrayDirectory",
    "atomic_fetch_add",
    "cgutils",
    "compile_entry_point",
    "compile_inline",
    "compile_internal",
    "create_directory_reader",
    "create_launcher",
    "get_data_pointer",
    "trailing_zeros",
    "view_address",
]

# One register of AVX-512 or AVX2, or two of Arm's 32 registers. With wider vectors, the backward
# sweep would need more registers than the processor has.
VECTOR_BYTES = 64 if binding.get_host_cpu_features().get("avx512f") else 32

# Kernels allocate nothing, so reference counting is disabled: threads would contend for the counts.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}

# The kernels include constants and functions of the compiler.
_SOURCE_FILES = [
    path
    for file in (__file__, compiler.__file__)
    for path in sorted(Path(file).parent.glob("*.py"))
]
_SOURCE_HASH = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCE_FILES))).hexdigest()[:12]


class _LinkOnlyLibrary(JITCodeLibrary):
    """Keeps a function's unoptimized LLVM code for its callers, and emits no machine code.

    Numba would otherwise optimize and emit each function again for every level of callers.
    """

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # Stores a copy of the module.
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "internal"
        pass_builder = binding.create_pass_builder(
            self._codegen._tm, binding.PipelineTuningOptions(0)
        )
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, pass_builder)


class _LinkOnlyCompiler(Compiler):
    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__name__)
        return super().compile_extra(func)


# Decorators for functions that only compiled code calls.
_INTERNAL_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "pipeline_class": _LinkOnlyCompiler}
compile_internal = njit(**_INTERNAL_OPTIONS)
compile_inline = njit(forceinline=True, **_INTERNAL_OPTIONS)


def compile_entry_point(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that Python calls, with a disk cache where one can be written."""
    # Numba invalidates its cache only when the function's own file changes. The name is in the key.
    function.__qualname__ += f"_{_SOURCE_HASH}_{VECTOR_BYTES}"
    try:
        return njit(function, nogil=True, cache=True, **_OPTIONS)
    except RuntimeError:  # Neither the package directory nor the user's cache is writable.
        return njit(function, nogil=True, **_OPTIONS)


def get_data_pointer(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """Return the LLVM pointer to the first element of `array`, during code generation."""
    return context.make_array(array_type)(context, builder, array).data


@intrinsic
def atomic_fetch_add(typing_context: Any, counters: Any, index: Any) -> Any:
    """Add 1 to `counters[index]` atomically, and return its previous value.

    Writes before the addition are visible to each thread that later adds to the same counter.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.gep(get_data_pointer(context, builder, counters, args[0]), [args[1]])
        return builder.atomic_rmw("add", pointer, args[1].type(1), "acq_rel")

    return types.int64(counters, types.int64), generate_code


def _build_array(
    context: Any, builder: Any, array_type: Any, address: Any, shape: list[Any]
) -> Any:
    """Return the contiguous array of `shape` at the integer `address`, during code generation."""
    array = context.make_array(array_type)(context, builder)
    strides = [address.type(context.get_abi_sizeof(array.data.type.pointee))]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.inttoptr(address, array.data.type)
    populate_array(array, data, shape, strides, strides[-1], None)
    return array._getvalue()


@intrinsic
def view_address(typing_context: Any, address: Any, shape: Any, reference: Any) -> Any:
    """Return the contiguous array of the tuple `shape` at `address`, with `reference`'s dtype."""
    array_type = types.Array(reference.dtype, len(shape), "C")

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, args[1])
        return _build_array(context, builder, array_type, args[0], lengths)

    return array_type(types.int64, shape, reference), generate_code


class ArrayDirectory:
    """The addresses of the one-dimensional, contiguous arrays in a tuple of tuples.

    Numba types and unboxes each array argument on each call, which takes longer than a small
    circuit. A kernel instead takes `entries`, and restores the tuples with a directory reader.

    Attributes:
        entries: (arrays, 2), each array's address and length. Valid while this object exists.
    """

    def __init__(self, groups: tuple[tuple[np.ndarray, ...], ...]) -> None:
        self._groups = groups
        entries = [(array.ctypes.data, len(array)) for group in groups for array in group]
        self.entries = np.array(entries, np.int64)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayDirectory, (self._groups,)  # The copied arrays have other addresses.


def create_directory_reader(template: tuple[tuple[np.ndarray, ...], ...]) -> Any:
    """Return an intrinsic that maps `ArrayDirectory.entries` to tuples typed like `template`."""

    @intrinsic
    def read_directory(typing_context: Any, entries: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer, indices = get_data_pointer(context, builder, entries, args[0]), count()

            def read_value(value_type: Any) -> Any:
                if not isinstance(value_type, types.Array):
                    return context.make_tuple(builder, value_type, [*map(read_value, value_type)])
                address, length = (
                    builder.load(cgutils.gep(builder, pointer, next(indices))) for _ in range(2)
                )
                return _build_array(context, builder, value_type, address, [length])

            return read_value(signature.return_type)

        return typeof(template)(entries), generate_code

    return read_directory


def create_launcher(worker: Any) -> Any:
    """Return an intrinsic `launch(openmp_address, thread_count, arguments)`.

    It calls `worker(*arguments)` on each of `thread_count` OpenMP threads. `openmp_address` is the
    address of `GOMP_parallel`, or 0 for a single call on the current thread.
    """

    @intrinsic
    def launch(typing_context: Any, openmp_address: Any, thread_count: Any, arguments: Any) -> Any:
        worker_type = typing_context.resolve_value_type(worker)
        worker_signature = typing_context.resolve_function_type(worker_type, tuple(arguments), {})

        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            compiled = worker.overloads[worker_signature.args]
            context.add_linking_libs([compiled.library])
            packed = cgutils.alloca_once_value(builder, args[2])

            callback_type = ir.FunctionType(ir.VoidType(), [packed.type])
            callback = ir.Function(builder.module, callback_type, "run_worker")
            callback.linkage = "internal"
            body = ir.IRBuilder(callback.append_basic_block())
            unpacked = cgutils.unpack_tuple(body, body.load(callback.args[0]))
            context.call_internal_no_propagate(body, compiled.fndesc, worker_signature, unpacked)
            body.ret_void()

            int32 = ir.IntType(32)
            openmp_type = ir.FunctionType(ir.VoidType(), [callback.type, packed.type, int32, int32])
            with builder.if_else(cgutils.is_null(builder, args[0])) as (serial, parallel):
                with serial:
                    builder.call(callback, [packed])
                with parallel:
                    fork = builder.inttoptr(args[0], openmp_type.as_pointer())
                    builder.call(fork, [callback, packed, builder.trunc(args[1], int32), int32(0)])
            return context.get_dummy_value()

        return types.none(openmp_address, thread_count, arguments), generate_code

    return launch
