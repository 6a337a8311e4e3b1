"""Operators that OnnxRunner lacks, rounds otherwise than the standard says, or runs slowly on a CPU.

An integer layer that fusion.py did not make an IntegerLayer multiplies in float32 here. That is exact while a sum stays
below 2**24, and off by a ten-millionth beyond.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from tinygrad.dtype import DType, dtypes
from tinygrad.helpers import NUM_CPU_THREADS
from tinygrad.nn.onnx import onnx_ops
from tinygrad.tensor import Tensor

from octavo.core.arrays import Array
from octavo.runtimes.tiny import integer, native, tiled
from octavo.runtimes.tiny.fusion import Fused
from octavo.runtimes.tiny.integer import Window

STOCK: dict[str, Any] = onnx_ops
Zero = Tensor | None


class Operators:
    """Each method with a capital letter replaces the operator of that name."""

    def __init__(self, opset: int, tuned: bool, layers: list[Fused]) -> None:
        self.opset, self.tuned, self.layers = opset, tuned, layers
        self.kernels: dict[int, tuple[integer.Kernel, Tensor]] = {}
        # The buffer behind each result of an integer kernel, which tinygrad would copy if it were given the view.
        self.channels_last: dict[Tensor, Tensor] = {}
        self.arrays: dict[Tensor, Array] = {}
        self.derived: dict[tuple[object, ...], Tensor] = {}
        self.tiled_macs = self.stock_macs = 0

    @property
    def mostly_tiled(self) -> bool:
        return self.tiled_macs > 30 * self.stock_macs

    def table(self) -> dict[str, Callable[..., Any]]:
        def as_function(method: Any) -> Callable[..., Any]:
            return lambda *inputs, **attributes: method(*inputs, **attributes)  # OnnxRunner refuses a bound method

        return {name: as_function(getattr(self, name)) for name in dir(self) if name[0].isupper()}

    def constant(self, array: Array) -> Tensor:
        """A tensor whose values stay known, so that layers can rearrange their weights once."""
        tensor = Tensor(np.array(array, order="C"))
        self.arrays[tensor] = array
        return tensor

    def IntegerLayer(self, x: Tensor, index: int) -> Tensor:
        weights, attributes = self.layers[index].layer.weights, self.layers[index].attributes
        if attributes is None:
            rows = self._integer(x.reshape(1, -1, 1, x.shape[-1]).contiguous(), index, Window())
            return rows.reshape(*x.shape[:-1], len(weights))
        window = _window(x, weights.shape[2:], attributes)
        source = self.channels_last[x] if x in self.channels_last else x.permute(0, 2, 3, 1).contiguous()
        result = self._integer(source, index, window)
        result = result.reshape(self.layers[index].shape or result.shape)
        self.channels_last[view := result.permute(0, 3, 1, 2)] = result
        return view

    def Conv(self, x: Tensor, w: Tensor, b: Zero = None, **attributes: Any) -> Tensor:
        return _plus(self._convolve(x, w, None, attributes).cast(x.dtype), b)

    def ConvTranspose(self, x: Tensor, w: Tensor, b: Zero = None, **attributes: Any) -> Tensor:
        return self._count(STOCK["ConvTranspose"](x, w, b, **attributes), w.shape[1:], tiles=False)

    def FusedConv(self, x: Tensor, w: Tensor, b: Zero = None, z: Zero = None, **attributes: Any) -> Tensor:
        activation, parameters = attributes.pop("activation", "Identity"), attributes.pop("activation_params", ())
        y = self.Conv(x, w, b, **attributes)
        result: Tensor = STOCK[activation](y if z is None else y + z, *parameters)
        return result

    def ConvInteger(self, x: Tensor, w: Tensor, x_zero: Zero = None, w_zero: Zero = None, **attributes: Any) -> Tensor:
        return self._convolve(_steps(x, x_zero), w, w_zero, attributes).int()

    def QLinearConv(self, *inputs: Any, **attributes: Any) -> Tensor:
        x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = inputs[:8]
        sums = _plus(self._convolve(_steps(x, x_zero), w, w_zero, attributes), *inputs[8:])
        scale = self._derive(lambda x, w, y: x * w / y, x_scale, w_scale, y_scale)
        return _round(sums * _along(scale, 1, sums), y_zero, y_zero.dtype)

    def MatMul(self, a: Tensor, b: Tensor) -> Tensor:
        if self._tiles(a, b, 2):
            return self._dense(a, b).cast(a.dtype)
        return self._count(a @ b, a.shape[-1:], tiles=False)

    def Gemm(self, a: Tensor, b: Tensor, c: Zero = None, **attributes: Any) -> Tensor:
        a = a.T if attributes.get("transA") else a
        y = self.MatMul(a, self._derive(lambda b: b.T, b) if attributes.get("transB") else b)
        alpha, beta = float(attributes.get("alpha", 1)), float(attributes.get("beta", 1))
        return y * alpha if c is None else y * alpha + c * beta

    def MatMulInteger(self, a: Tensor, b: Tensor, a_zero: Zero = None, b_zero: Zero = None) -> Tensor:
        a, b = _steps(a, a_zero, -2), self._weights(b, b_zero, -1)
        return self.MatMul(a, b).int()

    def QuantizeLinear(self, x: Tensor, scale: Tensor, zero: Zero = None, axis: int = 1, **attributes: Any) -> Any:
        if any(attributes.get(name) for name in ("block_size", "output_dtype")):
            return STOCK["QuantizeLinear"](x, scale, 0 if zero is None else zero, axis, **attributes)
        steps = x.float() / _along(scale, axis, x).float()
        return _round(steps, None, dtypes.uint8) if zero is None else _round(steps, _along(zero, axis, x), zero.dtype)

    def DequantizeLinear(self, x: Tensor, scale: Tensor, zero: Zero = None, axis: int = 1, **attributes: Any) -> Any:
        if attributes.get("block_size"):
            return STOCK["DequantizeLinear"](x, scale, 0 if zero is None else zero, axis, **attributes)
        return (_steps(x, zero, axis) * _along(scale, axis, x)).cast(scale.dtype)

    def Sigmoid(self, x: Tensor) -> Tensor:
        return 1 / (1 + _exp2(x * -math.log2(math.e))) if self.tuned and x.dtype == dtypes.float32 else x.sigmoid()

    def Concat(self, *parts: Tensor, axis: int) -> Tensor:
        # Fused into the copy, the parts' own work would sit behind branches, which clang can't vectorize.
        large = self.tuned and parts[0].ndim > 2
        joined: Tensor = Tensor.cat(*(map(tiled.stored, parts) if large else parts), dim=axis)
        return joined

    def MaxPool(self, x: Tensor, **attributes: Any) -> Any:
        pooled, indices = STOCK["MaxPool"](x, **attributes)
        if self.tuned and x.ndim == 4 and tuple(attributes.get("dilations", (1, 1))) == (1, 1):
            kernel, strides = attributes["kernel_shape"], attributes.get("strides", (1, 1))
            before = _pads(x, kernel, strides, (1, 1), attributes)[:2]
            pooled = tiled.max_pool(x, kernel, strides, before, pooled.shape[2:])
        return pooled, indices

    def Softmax(self, x: Tensor, axis: int | None = None) -> Tensor:
        if self.opset >= 13:
            return x.softmax(-1 if axis is None else axis)
        return x.flatten(1 if axis is None else axis).softmax(-1).reshape(x.shape)  # over every axis from `axis` on

    def Resize(self, x: Tensor, *inputs: Any, **attributes: Any) -> Any:
        if self.opset < 11:  # it had no region, and one way to place pixels
            inputs = (None, *inputs)
            attributes |= {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        roi, scales, sizes = (value or None for value in (*inputs, None, None)[:3])
        rule = (
            attributes.get("mode", "nearest"),
            attributes.get("coordinate_transformation_mode", "half_pixel"),
            attributes.get("nearest_mode", "round_prefer_floor"),
        )
        if rule in REPEATS and not attributes.keys() & {"axes", "keep_aspect_ratio_policy"}:
            factors = scales or [new / old for new, old in zip(sizes or (), x.shape, strict=True)]
            if all(factor == int(factor) for factor in factors):
                for axis, factor in enumerate(factors):
                    x = x.repeat_interleave(int(factor), axis)
                return x
        return STOCK["Resize"](x, roi, scales, sizes, **attributes)

    def _tiles(self, x: Tensor, w: Tensor, rank: int) -> bool:
        return self.tuned and w in self.arrays and w.ndim == rank and x.dtype in (dtypes.float32, dtypes.float16)

    def _convolve(self, x: Tensor, w: Tensor, w_zero: Zero, attributes: dict[str, Any]) -> Tensor:
        if not dtypes.is_float(w.dtype):
            w = self._weights(w, w_zero, 0)
        group, channels = attributes.get("group", 1), int(w.shape[0])
        if not self._tiles(x, w, 4) or (group > 1 and not group == channels == x.shape[1]):
            return self._count(STOCK["Conv"](x, w, None, **attributes), w.shape[1:], tiles=False)
        window = _window(x, w.shape[2:], attributes)
        return self._count(tiled.convolve(x, self._derive(tiled.pack, w), channels, window), w.shape[1:], tiles=True)

    def _integer(self, x: Tensor, index: int, window: Window) -> Tensor:
        layer, cpu = self.layers[index].layer, native.instructions()
        assert cpu, "layers are fused only for a CPU that has a dot product"
        if index not in self.kernels:
            kernel = integer.build(layer, tuple(map(int, x.shape)), window, cpu, NUM_CPU_THREADS.value)
            self.kernels[index] = kernel, Tensor(kernel.constants)
        kernel, constants = self.kernels[index]
        macs = math.prod(kernel.shape) * layer.weights[0].size
        self.tiled_macs += macs
        return native.convolve(x, kernel, constants, 2 * macs)

    def _dense(self, a: Tensor, b: Tensor) -> Tensor:
        packed = self._derive(lambda b: tiled.pack(b.T[:, :, None, None]), b)
        y = tiled.convolve(a.reshape(-1, b.shape[0], 1, 1), packed, int(b.shape[1]), Window())
        return self._count(y.reshape(*a.shape[:-1], b.shape[1]), b.shape[:1], tiles=True)

    def _count(self, result: Tensor, summed: tuple[Any, ...], tiles: bool) -> Tensor:
        macs = int(result.numel()) * math.prod(summed)
        self.tiled_macs += macs if tiles else 0
        self.stock_macs += 0 if tiles else macs
        return result

    def _weights(self, w: Tensor, zero: Zero, axis: int) -> Tensor:
        """Integer weights less their zero point, in float32."""
        if w not in self.arrays or (zero is not None and zero not in self.arrays):
            return _steps(w, zero, axis)
        if zero is None:
            return self._derive(lambda w: w.astype(np.float32), w)
        shape = _along(zero, axis, w).shape
        return self._derive(lambda w, zero: w.astype(np.float32) - zero.reshape(shape), w, zero)

    def _derive(self, function: Callable[..., Any], *tensors: Tensor) -> Tensor:
        """`function` of the tensors: computed once, in NumPy, where all are constants."""
        if not all(tensor in self.arrays for tensor in tensors):
            result: Tensor = function(*tensors)
            return result
        key = (function.__code__, *map(id, tensors))
        if key not in self.derived:
            self.derived[key] = self.constant(np.asarray(function(*(self.arrays[tensor] for tensor in tensors))))
        return self.derived[key]


# The polynomial that is within 1e-7 of 2**x from -0.5 to 0.5, highest power first.
EXP2 = (0.00132669896, 0.00967547904, 0.0555074273, 0.240221214, 0.693146949, 1.00000007)
# The rules by which enlarging a whole number of times repeats each pixel.
REPEATS = {
    ("nearest", "asymmetric", "floor"),
    ("nearest", "half_pixel", "round_prefer_floor"),
    ("nearest", "half_pixel", "round_prefer_ceil"),
}


def _along(values: Tensor, axis: int, x: Tensor) -> Tensor:
    """One value, or one for each index of an axis of `x`, shaped to broadcast."""
    return values.reshape([-1 if other == axis % x.ndim else 1 for other in range(x.ndim)])


def _plus(x: Tensor, bias: Zero = None) -> Tensor:
    return x if bias is None else x + _along(bias, 1, x).cast(x.dtype)


def _steps(x: Tensor, zero: Zero, axis: int = 1) -> Tensor:
    return x.float() if zero is None else x.float() - _along(zero, axis, x).float()


def _round(steps: Tensor, zero: Zero, dtype: DType) -> Tensor:
    """Rounds half to even, adds the zero point and saturates."""
    whole = _nearest(steps.clip(-(2.0**17), 2.0**17))
    return (whole if zero is None else whole + zero.int()).clip(dtype.min, dtype.max).cast(dtype)


def _nearest(x: Tensor) -> Tensor:
    """From 1.5 × 2**23 on, floats are whole numbers: adding it rounds, and leaves the result in the low bits."""
    return (x + 1.5 * 2**23).bitcast(dtypes.int32) - 0x4B400000


def _exp2(x: Tensor) -> Tensor:
    """2**x, held between 2**-64 and 2**64. tinygrad's own spends most of its work on what lies beyond."""
    x = (x < -64).where(-64, (x > 64).where(64, x))  # keeps NaN
    whole = _nearest(x)
    rest = x - whole.float()
    power = rest * EXP2[0] + EXP2[1]
    for coefficient in EXP2[2:]:
        power = power * rest + coefficient
    return power * ((whole + 127) << 23).bitcast(dtypes.float32)


def _window(x: Tensor, kernel: Any, attributes: dict[str, Any]) -> Window:
    strides, dilations = tuple(attributes.get("strides", (1, 1))), tuple(attributes.get("dilations", (1, 1)))
    return Window(strides, dilations, _pads(x, kernel, strides, dilations, attributes), attributes.get("group", 1) > 1)


def _pads(x: Tensor, kernel: Any, strides: Any, dilations: Any, attributes: dict[str, Any]) -> tuple[int, ...]:
    rule = attributes.get("auto_pad", "NOTSET")
    if not rule.startswith("SAME"):
        return tuple(attributes.get("pads", (0, 0, 0, 0)))
    sides = zip(x.shape[2:], kernel, strides, dilations, strict=True)
    totals = [max((math.ceil(side / s) - 1) * s + (k - 1) * d + 1 - side, 0) for side, k, s, d in sides]
    before = [total // 2 if rule == "SAME_UPPER" else total - total // 2 for total in totals]
    return (*before, *(total - first for total, first in zip(totals, before, strict=True)))
