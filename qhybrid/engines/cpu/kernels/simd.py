"""A SIMD vector as a numba type.

Plain loops over lanes leave vectorization to LLVM's heuristics, which reach about half the speed.
Vectors add, subtract, multiply and divide elementwise, and a scalar left operand is broadcast.
"""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from qhybrid.engines.cpu.kernels.numba_adapter import VECTOR_BYTES, get_data_pointer

Vector = Any
ComplexVector = tuple[Vector, Vector]

_INT32 = ir.IntType(32)

# For each bit width, the Taylor terms that give sine and cosine to rounding error up to π/2.
_TAYLOR_TERM_COUNTS = {32: 7, 64: 11}


class VectorType(types.Type):
    """The numba type of `VECTOR_BYTES` bytes of floats."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lane_count = 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(name=f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element, vector_type.lane_count))


def _create_constant(vector_type: ir.VectorType, value: float) -> ir.Constant:
    return vector_type([value] * vector_type.count)


def _broadcast_scalar(builder: Any, scalar: Any, vector_type: ir.VectorType) -> Any:
    undefined = vector_type(ir.Undefined)
    vector = builder.insert_element(undefined, scalar, _INT32(0))
    return builder.shuffle_vector(vector, undefined, ir.VectorType(_INT32, vector_type.count)(None))


def _call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    """Call the elementwise LLVM intrinsic `name`."""
    vector_type = vectors[0].type
    function = builder.module.declare_intrinsic(
        f"llvm.{name}.v{vector_type.count}{vector_type.element.intrinsic_name}",
        fnty=ir.FunctionType(vector_type, [vector_type] * len(vectors)),
    )
    return builder.call(function, vectors)


def _generate_broadcast(
    context: Any, builder: Any, value: Any, value_type: Any, vector_type: VectorType
) -> Any:
    if value_type == vector_type:
        return value
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    return _broadcast_scalar(builder, scalar, context.get_value_type(vector_type))


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    @type_callable(function)
    def create_typer(context: Any) -> Any:
        def infer_type(left: Any, right: Any) -> Any:
            return right if isinstance(right, VectorType) else None

        return infer_type

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, types.Number, VectorType)
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left = _generate_broadcast(context, builder, args[0], *signature.args)
        # "contract" allows fused multiply-adds, and nothing else that changes a result.
        return getattr(builder, instruction)(left, args[1], flags=("contract",))


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _generate_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return the address of `array[row, column, :]`, for a contiguous array (rows, 2, lanes)."""
    array_type = signature.args[0]
    row, column = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    data = get_data_pointer(context, builder, array_type, args[0])
    vector_type = context.get_value_type(VectorType(array_type.dtype))
    index = builder.add(builder.add(row, row), column)
    return builder.gep(builder.bitcast(data, vector_type.as_pointer()), [index])


@intrinsic
def load_vector(typing_context: Any, array: Any, row: Any, column: Any) -> Any:
    """Return `array[row, column, :]` as one vector."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_generate_pointer(context, builder, signature, args), align=4)

    return VectorType(array.dtype)(array, row, column), generate_code


@intrinsic
def load_scalar(typing_context: Any, array: Any, row: Any, column: Any, lane: Any) -> Any:
    """Return a vector with `array[row, column, lane]` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _generate_pointer(context, builder, signature, args)
        pointer = builder.bitcast(pointer, context.get_value_type(array.dtype).as_pointer())
        scalar = builder.load(builder.gep(pointer, [args[3]]))
        return _generate_broadcast(context, builder, scalar, array.dtype, signature.return_type)

    return VectorType(array.dtype)(array, row, column, lane), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """Set `array[row, column, :]` to `value`, a vector or a scalar."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _generate_broadcast(context, builder, args[3], value, VectorType(array.dtype))
        builder.store(vector, _generate_pointer(context, builder, signature, args), align=4)
        return context.get_dummy_value()

    return types.none(array, row, column, value), generate_code


@intrinsic
def broadcast_scalar(typing_context: Any, array: Any, scalar: Any) -> Any:
    """Return a vector of `array`'s dtype with `scalar` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _generate_broadcast(context, builder, args[1], scalar, signature.return_type)

    return VectorType(array.dtype)(array, scalar), generate_code


@intrinsic
def compute_parity(typing_context: Any, bits: Any) -> Any:
    """Return 1 if the integer `bits` has an odd number of set bits, and 0 otherwise."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.and_(builder.ctpop(args[0]), args[0].type(1))

    return bits(bits), generate_code


@intrinsic
def get_lane_count(typing_context: Any, array: Any) -> Any:
    """Return the number of lanes for the dtype of `array`, as a compile-time constant."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.get_constant(types.int64, VectorType(array.dtype).lane_count)

    return types.int64(array), generate_code


@intrinsic
def compute_lane_signs(typing_context: Any, array: Any, mask: Any) -> Any:
    """Return a vector of `array`'s dtype that has (−1)^parity(lane & mask) in each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        ones = signs = _create_constant(vector_type, 1.0)
        for bit in range(vector_type.count.bit_length() - 1):
            pattern = vector_type([(-1.0) ** (lane >> bit) for lane in range(vector_type.count)])
            is_set = builder.trunc(builder.lshr(args[1], args[1].type(bit)), ir.IntType(1))
            signs = builder.fmul(signs, builder.select(is_set, pattern, ones))
        return signs

    return VectorType(array.dtype)(array, mask), generate_code


@intrinsic
def avoid_zero(typing_context: Any, vector: Any) -> Any:
    """Return `vector` moved away from zero by an eighth of the machine epsilon."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        distance = _create_constant(args[0].type, float(np.finfo(vector.dtype.name).eps) / 8)
        return builder.fadd(args[0], _call_llvm(builder, "copysign", distance, args[0]))

    return vector(vector), generate_code


@intrinsic
def floor_to_power_of_two(typing_context: Any, vector: Any) -> Any:
    """Return the largest power of two that is at most the magnitude of each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits_type = ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.lane_count)
        exponent_mask = builder.bitcast(_create_constant(args[0].type, math.inf), bits_type)
        bits = builder.and_(builder.bitcast(args[0], bits_type), exponent_mask)
        return builder.bitcast(bits, args[0].type)

    return vector(vector), generate_code


@intrinsic
def is_any_below(typing_context: Any, vector: Any, limit: Any) -> Any:
    """Return whether any lane of `vector` is less than the scalar `limit`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limits = _generate_broadcast(context, builder, args[1], limit, vector)
        flags = builder.fcmp_ordered("<", args[0], limits)
        bits = builder.bitcast(flags, ir.IntType(vector.lane_count))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(vector, limit), generate_code


def _generate_turns(builder: Any, vector: Any, factor: Any) -> Any:
    """Return the float64 vector `factor` × `vector`, minus the nearest integer."""
    wide_type = ir.VectorType(ir.DoubleType(), vector.type.count)
    turns = builder.fmul(
        builder.fpext(vector, wide_type), _broadcast_scalar(builder, factor, wide_type)
    )
    return builder.fsub(turns, _call_llvm(builder, "rint", turns))


def _generate_cos_sin(builder: Any, turns: Any, bit_width: int) -> list[Any]:
    """Return the cosine and sine of 2π × `turns` in [−1/2, 1/2], accurate for `bit_width`."""

    def multiply_add(*operands: Any) -> Any:
        vectors = [_create_constant(turns.type, x) if isinstance(x, float) else x for x in operands]
        return _call_llvm(builder, "fmuladd", *vectors)

    half_turns = _call_llvm(builder, "rint", builder.fadd(turns, turns))  # −1, 0 or 1
    reduced = multiply_add(half_turns, -0.5, turns)
    sign = multiply_add(builder.fmul(half_turns, half_turns), -2.0, 1.0)
    square, results = builder.fmul(reduced, reduced), []
    for lowest_power, multiplier in enumerate([sign, builder.fmul(sign, reduced)]):
        powers = range(lowest_power, 2 * _TAYLOR_TERM_COUNTS[bit_width], 2)
        *terms, total = [(-1) ** (n // 2) * math.tau**n / math.factorial(n) for n in powers]
        for term in reversed(terms):
            total = multiply_add(total, square, term)
        results.append(builder.fmul(total, multiplier))
    return results


@intrinsic
def reduce_turns(typing_context: Any, vector: Any, factor: Any) -> Any:
    """Return `factor` × `vector` minus the nearest integer, computed in float64."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fptrunc(_generate_turns(builder, *args), args[0].type)

    return vector(vector, types.float64), generate_code


@intrinsic
def compute_phase(typing_context: Any, turns: Any) -> Any:
    """Return the cosine and the sine of 2π × `turns`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        fraction = builder.fsub(args[0], _call_llvm(builder, "rint", args[0]))
        results = _generate_cos_sin(builder, fraction, turns.dtype.bitwidth)
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(turns, 2)(turns), generate_code


@intrinsic
def compute_half_angle(typing_context: Any, angle: Any) -> Any:
    """Return the cosine and the sine of `angle` / 2.

    They are computed in float64, since their error would accumulate over all gates.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        turns = _generate_turns(builder, args[0], ir.DoubleType()(0.5 / math.tau))
        results = _generate_cos_sin(builder, turns, angle.dtype.bitwidth)
        results = [builder.fptrunc(result, args[0].type) for result in results]
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(angle, 2)(angle), generate_code


def _generate_amplitude_pointers(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return the address of the complex `state[first_rows[lane] ^ offset]` for each lane."""
    data, first_rows = (
        get_data_pointer(context, builder, signature.args[i], args[i]) for i in (0, 1)
    )
    dtype = signature.args[0].dtype.underlying_float
    data = builder.bitcast(data, ir.VectorType(context.get_value_type(dtype), 2).as_pointer())
    lanes = range(VectorType(dtype).lane_count)
    rows = [builder.load(builder.gep(first_rows, [_INT32(lane)])) for lane in lanes]
    return [builder.gep(data, [builder.xor(row, args[2])]) for row in rows]


def _shuffle_lanes(builder: Any, left: Any, right: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(_INT32, len(indices))(list(indices)))


@intrinsic
def prefetch_element(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading the cache line of `array[index]`. An index out of bounds is harmless."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.gep(get_data_pointer(context, builder, array, args[0]), [args[1]])
        address = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [address.type, *[_INT32] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # Read data into L1.
        return context.get_dummy_value()

    return types.none(array, types.int64), generate_code


@intrinsic
def gather_amplitudes(typing_context: Any, state: Any, first_rows: Any, offset: Any) -> Any:
    """Return the real and imaginary vectors of the complex `state[first_rows ^ offset]`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _generate_amplitude_pointers(context, builder, signature, args)
        parts = [builder.load(pointer, align=4) for pointer in pointers]
        while len(parts) > 2:
            indices = range(2 * parts[0].type.count)
            parts = [
                _shuffle_lanes(builder, a, b, indices) for a, b in batched(parts, 2, strict=True)
            ]
        vectors = [
            _shuffle_lanes(builder, parts[0], parts[1], range(i, 2 * len(pointers), 2))
            for i in (0, 1)
        ]
        return context.make_tuple(builder, signature.return_type, vectors)

    result_type = types.UniTuple(VectorType(state.dtype.underlying_float), 2)
    return result_type(state, first_rows, types.int64), generate_code


@intrinsic
def scatter_amplitudes(
    typing_context: Any, state: Any, first_rows: Any, offset: Any, real: Any, imaginary: Any
) -> Any:
    """Set the complex `state[first_rows ^ offset]` from two vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _generate_amplitude_pointers(context, builder, signature, args)
        for lane, pointer in enumerate(pointers):
            amplitude = _shuffle_lanes(builder, args[3], args[4], [lane, lane + len(pointers)])
            builder.store(amplitude, pointer, align=4)
        return context.get_dummy_value()

    return types.none(state, first_rows, types.int64, real, imaginary), generate_code
