"""triton.language as a running kernel sees it."""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from rooflens.worker.interpreter import libdevice, reductions, rewriting, scalars
from rooflens.worker.interpreter.errors import BlockConditionError, StaticAssertionError, cannot_interpret
from rooflens.worker.interpreter.values import numbers_of, unwrap
from rooflens.worker.patches import Patches

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift")
_SCHEDULING_HINTS = ("gdc_wait", "gdc_launch_dependents")


class Language:
    """Runs kernels and their helpers. Rewritten code calls the methods from `resolve` on."""

    def __init__(self) -> None:
        self._rewritten: dict[Any, Any] = {}
        self._substitutes: dict[int, Any] = {}
        self._context: dict[str, Any] = {}

    @contextlib.contextmanager
    def interpreted(self, num_warps: int) -> Iterator[None]:
        """Patches Triton's language once for a whole launch, and restores it, which Triton does in part at best."""
        builder = interpreter.interpreter_builder
        semantic = getattr(tl.semantic, "TritonSemantic", None)
        self._context = {"_semantic": semantic(builder)} if semantic else {"_builder": builder}
        originals = {owner: dict(vars(owner)) for owner in _patched_by_triton()}
        with Patches() as patches:
            patches.callback(_restore, originals)
            for module in (tl, tl.core):
                interpreter._patch_lang(types.SimpleNamespace(__globals__={"tl": module}))
            _correct_functions(patches)
            _correct_constexpr(patches)
            patches.replace(builder, "options", _gpu_options(builder.options, num_warps))
            # Triton's own helpers are JITFunctions if it was imported before the interpreter was turned on.
            for kind in (interpreter.InterpretedFunction, JITFunction):
                patches.replace(kind, "__call__", lambda jit, /, *args, **kw: self.rewrite(jit.fn)(*args, **kw))
            # A module that imported a function by name still holds the original.
            self._substitutes = {
                id(original): vars(module)[name]
                for module in (tl.math, tl.core, tl)
                for name, original in originals[module].items()
                if vars(module)[name] is not original
            }
            self._substitutes[id(range)] = scalars.dynamic_range
            self._substitutes[id(min)] = functools.partial(_extreme, min, tl.minimum)
            self._substitutes[id(max)] = functools.partial(_extreme, max, tl.maximum)
            yield

    def rewrite(self, function: Any) -> Any:
        if function not in self._rewritten:
            self._rewritten[function] = rewriting.rewrite(function, self)
        return self._rewritten[function]

    def resolve(self, function: Any) -> Any:
        """What to call in place of `function`, however the kernel came by it."""
        function = unwrap(function)
        if id(function) in self._substitutes:
            return self._substitutes[id(function)]
        if getattr(function, "__module__", None) in libdevice.MODULES:
            bound = functools.partial(libdevice.implementation_of(function), **self._context)
            return functools.partial(libdevice.call_checked, bound, function.__name__)
        if tl.core.is_builtin(function):
            return (
                _do_nothing if function.__name__ in _SCHEDULING_HINTS else functools.partial(function, **self._context)
            )
        return function

    def get_attribute(self, owner: Any, name: str) -> Any:
        if name == "value" and (owner is None or isinstance(owner, (int, float, str, tl.dtype))):
            return owner  # the interpreter passes constexpr arguments bare
        if name == "T" and isinstance(owner, tl.tensor):
            return tl.permute(owner, (1, 0))
        if name not in ("value", "type"):
            owner = unwrap(owner)
        found = getattr(owner, name)
        if not isinstance(found, (interpreter.InterpretedFunction, JITFunction)):
            return found
        is_method = getattr(type(owner), name, None) is found
        return functools.partial(found, owner) if is_method else found

    unwrap = staticmethod(unwrap)
    assign = staticmethod(scalars.from_assignment)

    def unpack(self, values: Any) -> list[Any]:
        return [scalars.from_assignment(value) for value in unwrap(values)]

    def is_true(self, condition: Any) -> bool:
        condition = unwrap(condition)
        if not isinstance(condition, tl.tensor):
            return bool(condition)
        if condition.handle.data.size != 1:
            raise BlockConditionError("A condition must be a scalar, and this one is a block. Use tl.where.")
        return bool(numbers_of(condition.handle).item())

    def logical_and(self, *operands: Callable[[], Any]) -> Any:
        return _combine_truths(operands, operator.and_, deciding=False)

    def logical_or(self, *operands: Callable[[], Any]) -> Any:
        return _combine_truths(operands, operator.or_, deciding=True)

    def logical_not(self, operand: Any) -> Any:
        return ~_as_mask(operand) if isinstance(operand, tl.tensor) else not operand


def _patched_by_triton() -> list[Any]:
    classes = ("tensor", "dtype", "condition", "tensor_descriptor_base", "_experimental_tensor_descriptor_base")
    return [tl, tl.core, tl.math, *(getattr(tl.core, name) for name in classes if hasattr(tl.core, name))]


def _restore(originals: dict[Any, dict[str, Any]]) -> None:
    for owner, attributes in originals.items():
        for name, value in list(vars(owner).items()):
            if name in attributes:
                if value is not attributes[name]:
                    setattr(owner, name, attributes[name])
            elif not isinstance(value, types.ModuleType):
                delattr(owner, name)


def _gpu_options(options: Any, num_warps: int) -> Any:
    changes = {
        "num_warps": num_warps,
        # These checks double the cost of integer arithmetic, and only a debug build reads their result.
        "sanitize_overflow": False,
        "allowed_dot_input_precisions": ("tf32", "tf32x3", "ieee", "bf16x3", "bf16x6"),
    }
    return types.SimpleNamespace(**{**vars(options), **changes})


def _correct_functions(patches: Patches) -> None:
    replacements = {
        "range": scalars.dynamic_range,
        "static_range": scalars.static_range,
        "static_assert": _static_assert,
        "assume": _do_nothing,
        "reduce": reductions.reduce,
        "associative_scan": reductions.associative_scan,
        "map_elementwise": reductions.map_elementwise,
    }
    if not hasattr(interpreter.InterpreterBuilder, "create_dot_scaled"):
        replacements["dot_scaled"] = _refuse_scaled_dot
    for owner in (tl, tl.core, tl.tensor):
        for name, replacement in replacements.items():
            if name in vars(owner):
                patches.replace(owner, name, replacement)
    # Older versions do not mark this method as a builtin, so Triton leaves it unpatched.
    patches.replace(tl.tensor, "abs", tl.abs)
    # Older versions convert the whole array, which newer NumPy refuses.
    patches.replace(tl.tensor, "__index__", _index)
    # Older versions know only some of the types.
    patches.replace(tl.dtype, "to_ir", lambda dtype, _builder: dtype)


def _correct_constexpr(patches: Patches) -> None:
    """To the compiler, a literal is a constexpr too, and a constexpr combined with a tensor is a tensor."""

    def apply(operation: Callable[[Any, Any], Any], lhs: Any, rhs: Any) -> Any:
        result = operation(unwrap(lhs), unwrap(rhs))
        return result if isinstance(result, tl.tensor) else tl.constexpr(result)

    for name in _ARITHMETIC:
        operation = getattr(operator, f"__{name}__")
        patches.replace(tl.constexpr, f"__{name}__", lambda lhs, rhs, op=operation: apply(op, lhs, rhs))
        patches.replace(tl.constexpr, f"__r{name}__", lambda rhs, lhs, op=operation: apply(op, lhs, rhs))
    # Python insists on a real bool, which a constexpr that holds an int does not return.
    patches.replace(tl.constexpr, "__bool__", lambda constant: bool(constant.value))
    patches.replace(tl.constexpr, "__float__", lambda constant: float(constant.value))


def _index(scalar: Any) -> int:
    if not scalar.dtype.is_int():
        raise TypeError(f"An integer is needed here, not {scalar.dtype}.")
    return int(scalar.handle.data.item())


def _static_assert(cond: Any, msg: Any = "") -> None:
    if not cond:
        raise StaticAssertionError(unwrap(msg) or "A tl.static_assert failed.")


def _refuse_scaled_dot(*_: Any, **__: Any) -> None:
    raise cannot_interpret("tl.dot_scaled")


def _do_nothing(*_: Any, **__: Any) -> None:
    pass


def _extreme(of_constants: Callable[..., Any], of_tensors: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    if any(isinstance(operand, tl.tensor) for operand in operands):
        return functools.reduce(functools.partial(of_tensors, **options), operands)
    return of_constants(*map(unwrap, operands))


def _as_mask(tensor: Any) -> Any:
    return tensor if tensor.dtype.is_int1() else tensor != 0


def _combine_truths(operands: tuple[Callable[[], Any], ...], operation: Callable[..., Any], deciding: bool) -> Any:
    """Tensors combine lane by lane. Only a constant whose truth is `deciding` ends the evaluation early."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) is deciding:
            return value
    if len(tensors) > 1:
        return functools.reduce(operation, map(_as_mask, tensors))
    return tensors[0] if tensors else value
