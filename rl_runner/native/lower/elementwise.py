"""Operations that work on each element alone, as C++ expressions."""

import re
from typing import Any

import torch

from rl_runner.native.lower.rules import Statements, lowers
from rl_runner.native.lower.statements import Statement, as_one_row, assign
from rl_runner.native.trace.graph import Call, View

# {name} is the operation's argument of that name, and T the type that it computes in.
_EXPRESSIONS = {
    "_to_copy": "{self}",
    "abs": "{self} <= 0 ? 0 - {self} : {self}",
    "add": "{self} + {alpha} * {other}",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "atan2": "__builtin_atan2({self}, {other})",
    "bitwise_and": "{self} & {other}",
    "bitwise_not": "inverted({self})",
    "bitwise_or": "{self} | {other}",
    "bitwise_xor": "{self} ^ {other}",
    "ceil": "-rounded_down(-{self})",
    "clamp_max": "smaller({self}, {max})",
    "clamp_min": "larger({self}, {min})",
    "clone": "{self}",
    "copy": "{src}",
    "div": "{self} / {other}",
    "elu": "{scale} * ({self} > 0 ? {self} : {alpha} * exp_minus_one({input_scale} * {self}))",
    "erf": "error_function({self})",
    "exp": "exponential({self})",
    "expm1": "exp_minus_one({self})",
    "fill": "{value}",
    "floor": "rounded_down({self})",
    "full": "{fill_value}",
    "full_like": "{fill_value}",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "lerp": "interpolate({self}, {end}, {weight})",
    "log": "logarithm({self})",
    "log1p": "log_one_plus({self})",
    "masked_fill": "{mask} ? {value} : {self}",
    "maximum": "larger({self}, {other})",
    "minimum": "smaller({self}, {other})",
    "mul": "{self} * {other}",
    "nan_to_num": (
        "{self} != {self} ? {nan} : {self} == __builtin_inf() ? {posinf} : "
        "{self} == -__builtin_inf() ? {neginf} : {self}"
    ),
    "neg": "-{self}",
    "new_full": "{fill_value}",
    "reciprocal": "1 / {self}",
    "relu": "{self} < 0 ? 0 : {self}",
    "rsqrt": "1 / root({self})",
    "rsub": "{other} - {alpha} * {self}",
    "scalar_tensor": "{s}",
    "sigmoid": "sigmoid({self})",
    "sigmoid_backward": "{grad_output} * {output} * (1 - {output})",
    **dict.fromkeys(("sgn", "sign"), "({self} > 0) - ({self} < 0)"),
    "silu": "{self} * sigmoid({self})",
    "silu_backward": "{grad_output} * sigmoid({self}) * (1 + {self} * (1 - sigmoid({self})))",
    "sqrt": "root({self})",
    "sub": "{self} - {alpha} * {other}",
    "tanh": "hyperbolic_tangent({self})",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "where": "{condition} ? {self} : {other}",
    "logical_and": "{self} && {other}",
    "logical_not": "!{self}",
    "logical_or": "{self} || {other}",
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), "0"),
    **dict.fromkeys(("empty", "empty_like", "empty_strided", "new_empty"), "0"),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_POWERS = {
    0: "1",
    1: "{self}",
    2: "{self} * {self}",
    3: "{self} * {self} * {self}",
    0.5: "root({self})",
    -0.5: "1 / root({self})",
    -1: "1 / {self}",
    -1.5: "1 / ({self} * root({self}))",
    -2: "1 / ({self} * {self})",
}
# Of whole numbers, these can divide by zero or lose digits.
_OF_FLOATS = {
    "pow": "__builtin_pow({self}, {exponent})",
    "remainder": "modulo({self}, {other})",
    "round": "__builtin_rint({self})",
}


def lower_elementwise(call: Call) -> list[Statement] | None:
    expression = _expression_of(call)
    if expression is None or (out := call.results[0]) is None:
        return None
    names = list(dict.fromkeys(re.findall(r"\{(\w+)\}", expression)))
    operands = [call.arguments[name] for name in names]
    if not all(isinstance(operand, View | int | float) for operand in operands):
        return None
    numbered = expression.format(**{name: f"{{{index}}}" for index, name in enumerate(names)})
    dtype = _common_dtype(operands) if call.name in _COMPARISONS else None
    if not all(_is_held(operand, dtype or out.dtype, call) for operand in operands):
        return None
    is_product = call.name in ("mul", "pow", "leaky_relu") and out.dtype.is_floating_point
    if is_product and (call.is_exact or call.author != "library"):
        # A compiler fuses a product with the sum that follows, and rounds only once. This gives
        # it a sum that changes nothing, which it cannot know of a number that comes at run time.
        numbered, operands = f"({numbered}) + {{{len(operands)}}}", [*operands, -0.0]
    if call.name in ("_to_copy", "copy") and out.dtype == torch.uint8:
        dtype = torch.int64  # as in torch, so that a negative float wraps round
    return [assign(out, numbered, *operands, dtype=dtype)]


@lowers("sin", "cos")
def _wave(name: str, out: View, x: View) -> Statements:
    plain = f"for (long i = 0; i < {out.size}; i++) p0[i] = __builtin_{name}(p1[i]);"
    return as_one_row(f"sines<{out.size}, {int(name == 'cos')}>(p0, p1);", out, x, plain=plain)


def _expression_of(call: Call) -> str | None:
    name, arguments = call.name, call.arguments
    if name in _COMPARISONS:
        return f"{{self}} {_COMPARISONS[name]} {{other}}"
    if name == "tanh" and call.is_in_place and call.author == "library":  # our hidden layers
        return "quick_tangent({self})"
    if name == "clamp":
        floored = "{self}" if arguments["min"] is None else "larger({self}, {min})"
        return floored if arguments["max"] is None else f"smaller({floored}, {{max}})"
    if name == "pow" and arguments["exponent"] in _POWERS:
        return _POWERS[arguments["exponent"]]
    if name in _OF_FLOATS:
        is_float = (out := call.results[0]) is not None and out.dtype.is_floating_point
        return _OF_FLOATS[name] if is_float and "decimals" not in arguments else None
    if name == "elu_backward" and not arguments["is_result"]:
        below = "{alpha} * {input_scale} * exponential({input_scale} * {self_or_result})"
        return f"{{grad_output}} * {{scale}} * ({{self_or_result}} > 0 ? 1 : {below})"
    return None if arguments.get("rounding_mode") else _EXPRESSIONS.get(name)


def _is_held(operand: Any, dtype: torch.dtype, call: Call) -> bool:
    """Whether converting the operand to `dtype` first gives what torch gives."""
    if isinstance(operand, View):  # in place, torch computes in the wider type and then converts
        computes_in_place = call.is_in_place and call.name != "copy"
        return not computes_in_place or torch.promote_types(operand.dtype, dtype) == dtype
    if dtype.is_floating_point or dtype == torch.bool:
        return True
    limits = torch.iinfo(dtype)
    return limits.min <= operand <= limits.max and float(operand) == operand  # passed as a double


def _common_dtype(operands: list[Any]) -> torch.dtype:
    """torch's promotion, in which numbers and tensors without axes count for less."""
    examples = [
        torch.empty((1,) * bool(item.shape), dtype=item.dtype) if isinstance(item, View) else item
        for item in operands
    ]
    return torch.result_type(*examples)
