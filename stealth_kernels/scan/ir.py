"""Just enough of a language to write loops over integers and have LLVM compile them.

The optimiser is never run. It is what turns a mask into a branch on the secret, and leaving it
out also makes compiling so quick that nothing needs caching.
"""

import ctypes
import inspect
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import binding, ir

_WORD = ir.IntType(64)


def _operator(instruction: str) -> Callable[["Value", "Value | int"], "Value"]:
    def apply(left: "Value", right: "Value | int") -> "Value":
        return Value(left.code, getattr(left.code.builder, instruction)(left.raw, left.like(right)))

    return apply


class Value:
    """An int64, or a vector of them. Addresses are plain integers."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw

    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __rshift__ = _operator("ashr")

    def like(self, other: "Value | int") -> Any:
        return other.raw if isinstance(other, Value) else ir.Constant(self.raw.type, other)

    def sign(self) -> "Value":
        """All ones if negative, else 0, made so that the compiler cannot tell that it is a mask."""
        mask = self >> 63
        if self.raw.type != _WORD:
            return mask  # no instruction branches on one lane of a vector
        barrier = ir.FunctionType(_WORD, [_WORD])
        return Value(self.code, self.code.builder.asm(barrier, "", "=r,0", [mask.raw], False))

    def add_as_floats(self, other: "Value") -> "Value":
        """The bits of the sum of the two float64 numbers that have these bits."""
        builder = self.code.builder
        left, right = (builder.bitcast(value.raw, ir.DoubleType()) for value in (self, other))
        return Value(self.code, builder.bitcast(builder.fadd(left, right), _WORD))

    def spread(self, lanes: int) -> "Value":
        if lanes == 1:
            return self
        builder, zeros = self.code.builder, ir.Constant(_type(64, lanes), None)
        first = builder.insert_element(zeros, self.raw, _WORD(0))
        return Value(self.code, builder.shuffle_vector(first, zeros, _type(32, lanes)(None)))

    def load(self, lanes: int = 1, bits: int = 64) -> "Value":
        """What lies at this address, sign-extended."""
        builder, kind = self.code.builder, _type(bits, lanes)
        raw = builder.load(builder.inttoptr(self.raw, ir.PointerType()), typ=kind, align=1)
        return Value(self.code, builder.sext(raw, _type(64, lanes)))

    def store(self, value: "Value", bits: int = 64) -> None:
        builder, kind = self.code.builder, _type(bits, getattr(value.raw.type, "count", 1))
        pointer = builder.inttoptr(self.raw, ir.PointerType())
        builder.store(builder.trunc(value.raw, kind), pointer, align=1)


class Code:
    """The body of one function. Its loops and conditions must be given public values only."""

    def __init__(self, function: Any) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())

    def constant(self, number: int) -> Value:
        return Value(self, _WORD(number))

    def range(self, stop: Value, step: Value | int = 1) -> Iterator[Value]:
        """`for i in code.range(n):` emits its body once, as a loop."""
        yield from self.carry(stop, step, [])

    def carry(self, stop: Value, step: Value | int, state: list[Value]) -> Iterator[Value]:
        """A loop whose body may replace the items of `state`, which then pass to the next round."""
        builder, before = self.builder, self.builder.block
        head, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        initial = [self.constant(0), *state]
        index, *carried = merged = [Value(self, builder.phi(value.raw.type)) for value in initial]
        builder.cbranch(builder.icmp_signed("<", index.raw, stop.raw), body, after)
        builder.position_at_end(body)
        state[:] = carried
        yield index
        for phi, first, following in zip(merged, initial, [index + step, *state], strict=True):
            phi.raw.add_incoming(first.raw, before)
            phi.raw.add_incoming(following.raw, builder.block)
        builder.branch(head)
        builder.position_at_end(after)
        state[:] = carried

    def cases(self, left: Value, right: Value | int) -> Iterator[bool]:
        """Emits its body twice: for `left < right`, and for the opposite."""
        with self.builder.if_else(
            self.builder.icmp_signed("<", left.raw, left.like(right))
        ) as arms:
            for holds, arm in zip((True, False), arms, strict=True):
                with arm:
                    yield holds


def _type(bits: int, lanes: int) -> Any:
    return ir.IntType(bits) if lanes == 1 else ir.VectorType(ir.IntType(bits), lanes)


class Library:
    """Compiles `loop(code, *arguments)` functions for this machine, and calls them by name."""

    def __init__(self, loops: Sequence[Callable[..., None]]) -> None:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        binding.initialize_native_asmparser()
        binding.check_jit_execution()
        module = ir.Module()
        module.triple = binding.get_process_triple()
        arities = {loop.__name__: len(inspect.signature(loop).parameters) - 1 for loop in loops}
        for loop, (name, arity) in zip(loops, arities.items(), strict=True):
            function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD] * arity), name)
            code = Code(function)
            loop(code, *(Value(code, argument) for argument in function.args))
            code.builder.ret_void()

        target = binding.Target.from_triple(module.triple)
        machine = target.create_target_machine(features=_features(), jit=True)
        self._engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
        self.object_code = b""  # the very instructions that run, for inspection
        self._engine.set_object_cache(lambda _, image: setattr(self, "object_code", image))
        self._engine.finalize_object()
        self.functions = {
            name: ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arity)(
                self._engine.get_function_address(name)
            )
            for name, arity in arities.items()
        }


def _features() -> str:
    """AVX2 at most, since valgrind cannot run AVX-512, and what runs should be what is checked."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return "+avx2" if is_x86 and binding.get_host_cpu_features().get("avx2") else ""
