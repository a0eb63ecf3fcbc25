"""Just enough of a language to write loops over numbers and have LLVM compile them.

The optimiser is never run. It is what turns a mask into a branch on the secret, and leaving it
out also makes compiling so quick that nothing needs caching.
"""

import ctypes
import functools
import inspect
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, cast

from llvmlite import binding, ir

Kind = Literal["i8", "i16", "i32", "i64", "f32", "f64"]
_KINDS = {f"i{bits}": ir.IntType(bits) for bits in (8, 16, 32, 64)}
_KINDS |= {"f32": ir.FloatType(), "f64": ir.DoubleType()}
_NAMES = {str(known): name for name, known in _KINDS.items()}
_WORD = _KINDS["i64"]


def _operator(on_ints: str, on_floats: str = "") -> Callable[["Value", "Value | int"], "Value"]:
    def apply(left: "Value", right: "Value | int") -> "Value":
        instruction = getattr(left.code.builder, on_floats if left.is_float else on_ints)
        return Value(left.code, instruction(left.raw, left.like(right)))

    return apply


class Value:
    """A number, or a vector of them. Arguments are int64, and addresses are plain integers."""

    def __init__(self, code: "Code", raw: Any) -> None:
        self.code, self.raw = code, raw
        self.lanes: int = getattr(raw.type, "count", 1)
        self.kind = cast(Kind, _NAMES[str(getattr(raw.type, "element", raw.type))])
        self.is_float = self.kind.startswith("f")

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("ashr")

    def like(self, other: "Value | int") -> Any:
        return other.raw if isinstance(other, Value) else ir.Constant(self.raw.type, other)

    def intrinsic(self, name: str, *others: "Value | int") -> "Value":
        """One of LLVM's that takes and gives this type, such as `smax` or `fmuladd`."""
        suffix = "" if "x86" in name else f".{f'v{self.lanes}' * (self.lanes > 1)}{self.kind}"
        arguments = [self.raw, *map(self.like, others)]
        return Value(self.code, self._call(f"llvm.{name}{suffix}", self.raw.type, arguments))

    def pair_products(self, name: str, other: "Value") -> "Value":
        """AVX2's products of lanes, with each two neighbours added into a lane twice as wide."""
        result = _type(cast(Kind, f"i{2 * int(self.kind[1:])}"), self.lanes // 2)
        return Value(self.code, self._call(f"llvm.x86.avx2.{name}", result, [self.raw, other.raw]))

    def _call(self, name: str, result: Any, arguments: list[Any]) -> Any:
        builder = self.code.builder
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
        return builder.call(function, arguments)

    def mask(self, comparison: str, other: "Value | int") -> "Value":
        """All ones in each lane of a vector of integers for which the comparison holds."""
        assert self.lanes > 1, "a compiler may branch on a scalar comparison; use `sign`"
        holds = self.code.builder.icmp_signed(comparison, self.raw, self.like(other))
        return Value(self.code, self.code.builder.sext(holds, self.raw.type))

    def to(self, instruction: str, kind: Kind) -> "Value":
        """Convert each lane, as by `sext`, `trunc`, `fptosi` or `bitcast`."""
        convert = getattr(self.code.builder, instruction)
        return Value(self.code, convert(self.raw, _type(kind, self.lanes)))

    def view(self, kind: Kind) -> "Value":
        """The same bits, in lanes of another size."""
        lanes = self.lanes * int(self.kind[1:]) // int(kind[1:])
        return Value(self.code, self.code.builder.bitcast(self.raw, _type(kind, lanes)))

    def shuffle(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """These lanes of this vector and `other`, which are numbered end to end."""
        second, order = (other or self).raw, _order(tuple(lanes))
        return Value(self.code, self.code.builder.shuffle_vector(self.raw, second, order))

    def sign(self) -> "Value":
        """All ones if negative, else 0, made so that the compiler cannot tell that it is a mask."""
        mask = self >> 63
        if self.raw.type != _WORD:
            return mask  # no instruction branches on one lane of a vector
        barrier = ir.FunctionType(_WORD, [_WORD])
        return Value(self.code, self.code.builder.asm(barrier, "", "=r,0", [mask.raw], False))

    def add_as_floats(self, other: "Value") -> "Value":
        """The bits of the sum of the two float64 numbers that have these bits."""
        return (self.to("bitcast", "f64") + other.to("bitcast", "f64")).to("bitcast", "i64")

    def spread(self, lanes: int) -> "Value":
        if lanes == 1:
            return self
        zeros = _type(self.kind, lanes)(None)
        first = Value(self.code, self.code.builder.insert_element(zeros, self.raw, _WORD(0)))
        return first.shuffle([0] * lanes)

    def read(self, kind: Kind, lanes: int = 1) -> "Value":
        """What lies at this address."""
        pointer = self.code.builder.inttoptr(self.raw, ir.PointerType())
        return Value(self.code, self.code.builder.load(pointer, typ=_type(kind, lanes), align=1))

    def write(self, value: "Value") -> None:
        pointer = self.code.builder.inttoptr(self.raw, ir.PointerType())
        self.code.builder.store(value.raw, pointer, align=1)

    def prefetch(self) -> None:
        """Ask for the cache line at this address, which need not be a valid one."""
        pointer = self.code.builder.inttoptr(self.raw, ir.PointerType())
        for_reading_data = map(_KINDS["i32"], (0, 3, 1))
        self._call("llvm.prefetch.p0", ir.VoidType(), [pointer, *for_reading_data])

    def load(self, lanes: int = 1, bits: int = 64) -> "Value":
        """The integers at this address, sign-extended to int64."""
        return self.read(cast(Kind, f"i{bits}"), lanes).to("sext", "i64")

    def store(self, value: "Value", bits: int = 64) -> None:
        self.write(value.to("trunc", cast(Kind, f"i{bits}")))


class Code:
    """The body of one function. Its loops and conditions must be given public values only."""

    def __init__(self, function: Any) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())

    def constant(self, number: float | list[int], kind: Kind = "i64", lanes: int = 1) -> Value:
        return Value(self, _type(kind, lanes)(number))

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


def _type(kind: Kind, lanes: int) -> Any:
    return _KINDS[kind] if lanes == 1 else ir.VectorType(_KINDS[kind], lanes)


@functools.cache
def _order(lanes: tuple[int, ...]) -> Any:
    return ir.Constant(ir.VectorType(_KINDS["i32"], len(lanes)), list(lanes))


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
        machine = target.create_target_machine(features=features(), jit=True)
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


def features() -> str:
    """AVX2 at most, since valgrind cannot run AVX-512, and what runs should be what is checked."""
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    host = binding.get_host_cpu_features() if is_x86 else {}
    return ",".join(f"+{name}" for name in ("avx2", "fma") if host.get(name))
