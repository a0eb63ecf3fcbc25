"""Compiles a function of many small tensor operations into one loop, from its torch code.

The function is run once on stand-ins that record what is done to them. So its torch code stays the
only definition, and is what runs on a GPU or where nothing can be compiled.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch
from torch import Tensor
from torch.nn.functional import pad

from stealth_kernels import compiled

if TYPE_CHECKING:
    from stealth_kernels.ir import Code, Value

Function = TypeVar("Function", bound=Callable[..., tuple[Tensor, ...]])

_LANES = 4
_INPUTS = {torch.bool, torch.uint8, torch.int64}


def fused(function: Function) -> Function:
    """Compile `function` for the CPU, once for each value of its arguments that are not tensors.

    It takes int64, uint8 or bool tensors of one shape `[count]`. It may use `shifted`, `.long()`,
    `.cumsum(0)`, comparisons and `+ - * & | ^ ~`, and shift bits by constants, but must widen
    uint8 first. It returns a tuple of such tensors, or of `torch.stack`s of int64 ones.
    """

    @functools.wraps(function)
    def run(*arguments: Any) -> tuple[Tensor, ...]:
        tensors = [a.contiguous() for a in arguments if isinstance(a, Tensor)]
        if not tensors or not tensors[0].is_cpu:
            return function(*arguments)
        first = tensors[0]
        program = _trace(function, *(a.dtype if isinstance(a, Tensor) else a for a in arguments))
        if compiled.obstacle(program.loops, first.device):
            return function(*arguments)
        (count,) = shape = first.shape
        if not all(tensor.shape == shape and tensor.is_cpu for tensor in tensors):
            raise ValueError("A fused function takes tensors of one shape, on one device.")
        outputs = tuple(
            [first.new_empty(*rows, count, dtype=kind) for rows, kind in program.results]
        )
        words = len(program.stored) * (count + program.margin) + program.margin
        scratch = first.new_empty(words, dtype=torch.int64)
        compiled.call(program.loops, function.__name__, count, scratch, *tensors, *outputs)
        return outputs

    return cast(Function, run)


def shifted(values: Tensor, by: int) -> Tensor:
    """Move the last axis `by` places to the right (to the left if negative), filling with 0."""
    if isinstance(values, _Node):
        return _Node(values.is_flag, (values,), by=by, stage=values.stage + 1)
    by = max(-values.shape[-1], min(by, values.shape[-1]))
    return pad(values, (by, -by))


def _operation(apply: Callable[..., "Value"], on_flags: bool = False) -> Callable[..., "_Node"]:
    def record(*operands: "_Node | int") -> "_Node":
        is_flag = on_flags and all(map(_is_flag, operands))
        return _applied(apply, is_flag, *(operands if is_flag else map(_as_number, operands)))

    return record


def _comparison(sign: str) -> Any:
    def record(*operands: "_Node | int") -> "_Node":
        return _applied(lambda one, other: one.mask(sign, other), True, *map(_as_number, operands))

    return record


@dataclass(eq=False)
class _Node:
    """Stands in for a tensor: an input, `apply(*operands)`, or its operand shifted `by`."""

    is_flag: bool  # a bool, which is held as a mask
    operands: tuple["_Node | int", ...] = ()
    apply: Callable[..., "Value"] | None = None
    by: int = 0
    stage: int = 0  # passes over the positions that must end before this can be computed
    is_sum: bool = False  # whether its row is to hold its running sum

    __add__ = __radd__ = _operation(operator.add)
    __sub__ = _operation(operator.sub)
    __lshift__ = _operation(operator.lshift)
    __rshift__ = _operation(operator.rshift)
    __and__ = _operation(operator.and_, on_flags=True)
    __or__ = _operation(operator.or_, on_flags=True)
    __xor__ = _operation(operator.xor, on_flags=True)
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    __hash__ = object.__hash__

    def __mul__(self, other: "_Node | int") -> "_Node":
        flags = self.is_flag, _is_flag(other)
        return _applied(operator.and_ if any(flags) else operator.mul, all(flags), self, other)

    def __invert__(self) -> "_Node":
        return _applied(operator.xor, self.is_flag, self, -1)

    def __bool__(self) -> bool:
        raise TypeError("A fused function cannot branch on a tensor.")

    def long(self) -> "_Node":
        return _applied(operator.and_, False, self, 1) if self.is_flag else self

    def cumsum(self, dim: int) -> "_Node":
        terms = self.long() + 0
        terms.is_sum = True
        return _Node(False, (terms,), stage=terms.stage + 1)  # that row, shifted by nothing

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any, options: Any = None
    ) -> Any:
        return list(arguments[0]) if function is torch.stack else NotImplemented


def _applied(apply: Callable[..., "Value"], is_flag: bool, *operands: _Node | int) -> _Node:
    stage = max(operand.stage for operand in operands if isinstance(operand, _Node))
    return _Node(is_flag, operands, apply, stage=stage)


def _is_flag(operand: _Node | int) -> bool:
    return isinstance(operand, _Node) and operand.is_flag


def _as_number(operand: _Node | int) -> _Node | int:
    return operand.long() if isinstance(operand, _Node) else operand


class _Program:
    """Inputs, outputs and whatever is shifted each get a row of scratch, between zero margins."""

    def __init__(
        self, name: str, inputs: dict[_Node, torch.dtype], results: tuple[_Node | list[_Node], ...]
    ) -> None:
        self.inputs = inputs
        self.stacks = [[n.long() for n in r] if isinstance(r, list) else [r] for r in results]
        self.results = [  # the leading shape and the dtype of each
            ([len(r)], torch.int64)
            if isinstance(r, list)
            else ([], torch.bool if r.is_flag else torch.int64)
            for r in results
        ]
        outputs = tuple(node for stack in self.stacks for node in stack)
        shifts = [node for node in _ancestors(outputs, set()) if node.operands and not node.apply]
        sources = [cast(_Node, node.operands[0]) for node in shifts]
        self.stored = list(dict.fromkeys([*inputs, *sources, *outputs]))
        self.margin = _LANES + max((abs(node.by) for node in shifts), default=0)

        def loop(code: "Code", count: "Value", scratch: "Value", *addresses: "Value") -> None:
            self._emit(code, count, scratch, addresses)

        names = [f"argument{n}" for n in range(3 + len(inputs) + len(results))]
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        loop.__name__, loop.__dict__["__signature__"] = name, inspect.Signature(parameters)
        self.loops = (loop,)

    def _emit(
        self, code: "Code", count: "Value", scratch: "Value", addresses: tuple["Value", ...]
    ) -> None:
        size, margin = count * 8, self.margin * 8
        stride, first = size + margin, scratch + margin
        rows = {node: first + stride * n for n, node in enumerate(self.stored)}
        for offset in code.range(code.constant(margin), 8):
            for row in code.range(stride * len(rows) + 1, stride):
                (scratch + row + offset).store(code.constant(0))
        for place in code.range(count):
            for (node, dtype), address in zip(self.inputs.items(), addresses, strict=False):
                if dtype == torch.int64:
                    word = (address + place * 8).load()
                else:
                    word = (address + place).read("i8").to("zext", "i64")
                (rows[node] + place * 8).store(word * -1 if node.is_flag else word)

        computed = [node for node in self.stored if node.operands]
        for stage in sorted({node.stage for node in computed}):
            due = [node for node in computed if node.stage == stage]
            ready = {node for node in rows if node.stage < stage or not node.operands}
            for offset in code.range(size, 8 * _LANES):
                known: dict[_Node, Value] = {}
                for node in due:
                    (rows[node] + offset).store(_evaluate(node, offset, rows, ready, known))
            for node in due:  # the last vector ran into the margin
                (rows[node] + size).store(code.constant(0, lanes=_LANES))
                if node.is_sum:
                    total = [code.constant(0)]
                    for offset in code.carry(size, 8, total):
                        total[0] += (rows[node] + offset).load()
                        (rows[node] + offset).store(total[0])

        for place in code.range(count):
            for stack, address in zip(self.stacks, addresses[len(self.inputs) :], strict=True):
                for line, node in enumerate(stack):
                    word = (rows[node] + place * 8).load()
                    if node.is_flag:
                        (address + place).store(word & 1, bits=8)
                    else:
                        (address + size * line + place * 8).store(word)


def _evaluate(
    node: _Node,
    offset: "Value",
    rows: dict[_Node, "Value"],
    ready: set[_Node],
    known: dict[_Node, "Value"],
) -> "Value":
    if node in known:
        return known[node]
    if node in ready:
        known[node] = (rows[node] + offset).load(_LANES)
    elif node.apply is None:
        known[node] = (rows[cast(_Node, node.operands[0])] + offset - 8 * node.by).load(_LANES)
    else:
        operands = [
            _evaluate(operand, offset, rows, ready, known)
            if isinstance(operand, _Node)
            else operand
            for operand in node.operands
        ]
        known[node] = node.apply(*operands)
    return known[node]


def _ancestors(nodes: tuple[_Node | int, ...], seen: set[_Node]) -> Iterator[_Node]:
    for node in nodes:
        if isinstance(node, _Node) and node not in seen:
            seen.add(node)
            yield from _ancestors(node.operands, seen)
            yield node


@functools.cache
def _trace(function: Callable[..., Any], *signature: Any) -> _Program:
    arguments = [_Node(a == torch.bool) if a in _INPUTS else a for a in signature]
    inputs = {a: t for a, t in zip(arguments, signature, strict=True) if isinstance(a, _Node)}
    return _Program(function.__name__, inputs, function(*arguments))
