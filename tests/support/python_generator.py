"""Seeded random kernels, each of which also runs as plain Python on NumPy scalars.

A variable keeps one type, because a join promotes in a kernel and not in Python. The types of
expressions are whatever NumPy gives.
"""

import itertools
import math
import random
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import numpy as np

import lanewise as lw
from tests.support.python_source import FLOATS, INTEGERS, TYPES, cast, define, edge_values

ARITHMETIC = ["+", "-", "*", "+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>"]
COMPARISONS = ["<", "<=", ">", ">=", "==", "!="]
SLOTS = 3
BINS = 5
MARGIN = 256


def name_of(kind):
    return "boolean" if kind is np.bool else kind.__name__


def with_margins(array):
    """A copy inside a larger `.base`, in which a stray write would show."""
    copy = np.ndarray(
        array.shape, array.dtype, np.full(array.nbytes + 2 * MARGIN, 7, np.uint8), MARGIN, array.strides
    )
    copy[...] = array
    return copy


@dataclass
class Case:
    text: str
    grid: tuple
    group: tuple | None
    arguments: dict

    def copies(self):
        """The arguments, with fresh outputs."""
        return [
            with_margins(each) if name.startswith("out") else each for name, each in self.arguments.items()
        ]

    def varied(self, seed):
        """The same kernel with another scalar, and inputs cut so short that it may reach past them."""
        choices, count = random.Random(seed), self.arguments["count"]
        arguments = {**self.arguments, "n": choices.randint(0, 5)}
        for name in choices.sample(["in0", "in1", "in2", "in3"], 2):
            arguments[name] = arguments[name][
                : choices.choice([1, 1, 1, 2, 4]) * count + choices.randint(-1, 6)
            ]
        return replace(self, arguments=arguments)

    def kernel(self):
        return lw.kernel(define(self.text, {"np": np, "lw": lw, **{name_of(kind): kind for kind in TYPES}}))

    def reference(self):
        arguments = self.copies()

        def atomic_add(array, index, value):
            array[index] += value

        language = SimpleNamespace(
            **{name: getattr(lw, name) for name in ("popcount", "clz", "ctz", "mul_hi")}
        )
        language.local, language.atomic_add = np.zeros, atomic_add
        casts = {name_of(kind): partial(cast, kind) for kind in TYPES}
        function = define(self.reference_text(), {"np": np, "lw": language, **casts})
        with np.errstate(all="ignore"):
            self.run(language, partial(function, *arguments))
        return arguments

    def reference_text(self):
        return self.text

    def run(self, language, thread):
        for position in itertools.product(*map(range, self.grid)):
            language.position = partial(tuple, position)
            thread()


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        extents = self.random.choice(
            [[(1, 150)], [(30, 300)], [(1, 45), (1, 5)], [(1, 5), (1, 45)], [(1, 7)] * 3]
        )
        self.grid = (*(self.random.randint(*each) for each in extents), 1, 1)[:3]
        self.count = math.prod(self.grid)
        self.kinds = self.random.sample(TYPES, 3) + self.random.sample([np.int32, np.float32, np.uint32], 1)
        self.variables = {f"v{index}": kind for index, kind in enumerate(self.kinds)}
        self.fixed = {}
        self.counters = []
        self.helpers = {}
        self.in_helper = False
        self.serial = itertools.count()

    def pick(self, *choices):
        return self.random.choice(choices)

    def data(self, kind, shape):
        if kind in FLOATS:
            values = (self.numbers.normal(size=shape) * 20).astype(kind)
        else:
            values = self.numbers.integers(-40, 40, shape).astype(kind)
            values = values if kind is not np.bool else self.numbers.random(shape) < 0.5
        edges = self.numbers.choice(edge_values(kind), shape)
        return np.where(self.numbers.random(shape) < 0.15, edges, values).astype(kind)

    # Python integers, small enough for every type.

    def small(self):
        if self.in_helper:
            return self.pick("1", "2", "5", *self.counters)
        return self.pick("n", "(x % 7)", "(i % 5)", "((i + y) % 3)", "(i // 32 % 4)", "3", *self.counters * 2)

    def index(self):
        offset = self.pick(self.small(), str(self.random.randint(0, 3)))
        return self.pick(
            "i",
            "i",
            f"i + {offset}",
            f"{self.pick(2, 3, 4)} * i + {offset}",
            f"min(max(i - {offset}, 0), count - 1)",
            f"min(i + {offset}, count - 1)",
            "where[i]",
            f"where[i] + {offset}",
            "count - 1 - i",
            f"(i + {offset}) % count",
            "i // 2",
            "int32(i) * 2 + 1",
            "uint32(i)",
            offset,
        )

    # Each expression is its text and its NumPy type.

    def leaf(self):
        choice = self.random.random()
        if choice < 0.55 or (self.in_helper and choice < 0.9):
            return self.pick(*self.variables.items(), *self.fixed.items())
        which = self.random.randrange(len(self.kinds))
        kind = self.kinds[which]
        if choice < 0.8:
            return f"in{which}[{self.index()}]", kind
        if choice < 0.85:
            return self.pick((f"cube[x, y, z + {self.pick(0, 1)}]", self.kinds[0]), ("scalar", self.kinds[1]))
        if choice < 0.9:
            return f"own[{self.pick('0', '3', self.small() + ' % 4')}]", self.kinds[3]
        number = self.pick(*edge_values(kind)).item() if kind in INTEGERS else self.pick(0, 1, 2.5, -3)
        return f"{name_of(kind)}({self.pick(number, self.small())})", kind

    def typed(self, kind, depth):
        text, found = self.expression(depth)
        return text if found is kind else f"{name_of(kind)}({text})"

    def expression(self, depth):
        if depth <= 0:
            return self.leaf()
        while True:
            a, a_kind = self.expression(depth - 1)
            form, b, b_sample = self.operation(a_kind, depth)
            try:
                with np.errstate(all="ignore"):
                    result = type(
                        eval(form.format(a="a", b="b"), {"np": np, "lw": lw, "a": a_kind(1), "b": b_sample})
                    )
            except (TypeError, lw.ArgumentError):
                continue
            pair = {a_kind, type(b_sample)}
            is_trap = np.uint64 in pair and not pair.isdisjoint(INTEGERS[:4])
            # ml_dtypes has promotions of its own, which differ between its versions.
            is_unsettled = FLOATS[1] in pair and (len(pair) > 1 or result is not FLOATS[1])
            if result in TYPES and not is_unsettled and (not is_trap or result is np.bool):
                return self.decorated(form.format(a=a, b=b), result, depth)

    def operation(self, kind, depth):
        """A form with places for two operands, the second one's text, and a number of its type."""
        choice = self.random.random()
        if choice < 0.2:
            b, sample = self.pick((self.small(), 1), (self.small(), 1), ("0.75", 0.75), ("half", 0.5))
            b = "0.5" if self.in_helper and b == "half" else b
        elif choice < 0.6:
            b, sample = self.typed(kind, depth - 1), kind(1)
        else:
            b, other = self.expression(depth - 2)
            sample = other(1)
        forms = [f"({{a}} {each} {{b}})" for each in ARITHMETIC] + [
            f"({{b}} {self.pick(*ARITHMETIC)} {{a}})"
        ] * 3
        forms += [f"({{a}} {self.pick(*COMPARISONS)} {{b}})", "(-{a})", "(~{a})", "abs({a})"]
        # Adding zero hides which of two zeros was chosen, which NumPy leaves open.
        forms += ["(np.minimum({a}, {b}) + False)", "(np.maximum({a}, {b}) + False)"]
        if kind in INTEGERS:
            forms += [
                self.pick(
                    "lw.popcount({a})", "lw.clz({a})", "lw.ctz({a})", "lw.mul_hi({a}, {a})", "({a} ** 3)"
                )
            ]
        elif kind in FLOATS:
            forms += [f"np.{self.pick('sqrt', 'floor', 'ceil', 'trunc', 'rint', 'isnan')}({{a}})"] * 2
        return self.pick(*forms), b, sample

    def decorated(self, text, kind, depth):
        choice = self.random.random()
        if choice < 0.1:
            return f"({text} if {self.condition(depth - 1)} else {self.typed(kind, depth - 1)})", kind
        if choice < 0.2 and self.helpers:
            name, (first, second) = self.pick(*self.helpers.items())
            return f"{name}({name_of(first)}({text}), {self.typed(second, 0)})", first
        return text, kind

    def condition(self, depth):
        choice = self.random.random()
        if choice < 0.25 and depth > 0:
            joint = self.pick("and", "or", "and not")
            return f"({self.condition(depth - 1)} {joint} {self.condition(depth - 1)})"
        if choice < 0.35 and not self.in_helper:
            uniform = self.pick("n", "half", "count", *self.counters)
            return f"({uniform} {self.pick(*COMPARISONS)} {self.pick(1, 3)})"
        if choice < 0.55:
            return f"({self.small()} {self.pick(*COMPARISONS)} {self.small()}{self.pick('', ' < 4')})"
        if choice < 0.62 and not self.in_helper:
            return f"({self.pick('i', 'x')} {self.pick('<', '>=')} {self.random.randint(0, self.count)})"
        text, kind = self.expression(min(depth, 1))
        return f"({text} {self.pick(*COMPARISONS)} {self.typed(kind, 0)})"

    # Statements are lists of lines.

    def block(self, depth, in_loop, length=None):
        outer = dict(self.fixed)
        lines = [
            line
            for _ in range(length or self.random.randint(1, 3))
            for line in self.statement(depth, in_loop)
        ]
        self.fixed = outer
        return ["    " + line for line in lines]

    def statement(self, depth, in_loop):
        choice = self.random.random()
        if choice < 0.22 and depth > 0:
            lines = [
                f"if {self.condition(2)}:",
                *self.block(depth - 1, in_loop),
                *self.way_out(in_loop, 0.25),
            ]
            if self.random.random() < 0.25:
                lines += [f"elif {self.condition(1)}:", *self.block(depth - 1, in_loop)]
            if self.random.random() < 0.5:
                lines += ["else:", *self.block(depth - 1, in_loop), *self.way_out(in_loop, 0.1)]
            return lines
        if choice < 0.4 and depth > 0:
            return self.loop(depth, in_loop)
        if choice < 0.5 and in_loop:
            return [f"if {self.condition(1)}:", *self.way_out(in_loop, 1)]
        if choice < 0.65 and not self.in_helper:
            return [self.effect()]
        if choice < 0.72:
            name = f"t{next(self.serial)}"
            text, self.fixed[name] = self.expression(2)
            return [f"{name} = {text}"]
        name, kind = self.pick(*self.variables.items())
        if choice < 0.82 and kind is not np.bool:
            return [f"{name} {self.pick('+=', '-=', '*=')} {self.typed(kind, 1)}"]
        return [f"{name} = {self.typed(kind, self.random.randint(0, 3))}"]

    def effect(self):
        which = self.random.randrange(len(self.kinds))
        slot = self.pick("0", "1", f"{self.small()} % 2")
        return self.pick(
            f"out{which}[i, {slot}] = {self.typed(self.kinds[which], 1)}",
            f"out{which}[i, {slot}] = v{which}",
            f"v{which} = out{which}[i, {slot}]",
            f"own[{self.pick('1', self.small() + ' % 4')}] = {self.typed(self.kinds[3], 1)}",
            f"lw.atomic_add(out_bins, {self.small()} % {BINS}, {self.typed(np.int32, 0)})",
            f"out_cube[x, y, z] = {self.typed(self.kinds[0], 1)}",
        )

    def way_out(self, in_loop, chance):
        if self.random.random() >= chance:
            return []
        leave = f"return {self.typed(self.variables['a'], 1)}" if self.in_helper else "return"
        return ["    " + self.pick(leave, *["break", "continue"] * (2 * in_loop))]

    def loop(self, depth, in_loop):
        counter, bound = f"k{next(self.serial)}", self.small()
        if self.random.random() < 0.7:
            bounds = self.pick(
                bound, bound, f"1, {bound} + 2, 2", f"{bound}, -1, -1", f"{self.small()}, {bound}"
            )
            lines = [f"for {counter} in {self.pick(*[f'range({bounds})'] * 7, '(2, 0)')}:"]
        else:
            extra = self.pick("", f" and {self.condition(0)}")
            lines = [f"{counter} = 0", f"while {counter} < {bound}{extra}:", f"    {counter} += 1"]
        self.counters.append(counter)
        lines += self.block(depth - 1, True)
        self.counters.pop()
        return lines + (["else:", *self.block(0, in_loop, 1)] if self.random.random() < 0.12 else [])

    def helper(self, name):
        outer, kinds = self.variables, (self.pick(*self.kinds), self.pick(*self.kinds))
        self.variables, self.in_helper = dict(zip("ab", kinds, strict=True)), True
        lines = [f"def {name}(a, b):", *self.block(2, False, 2), "    return a"]
        self.variables, self.in_helper, self.helpers[name] = outer, False, kinds
        return lines

    def arguments(self):
        layouts = [
            lambda each: each,
            lambda each: each,
            lambda each: each[::-1],
            lambda each: each.repeat(2)[::2],
        ]
        length = 4 * self.count + 64
        found = {
            f"in{at}": self.pick(*layouts)(self.data(kind, length)) for at, kind in enumerate(self.kinds)
        }
        for at, kind in enumerate(self.kinds):
            found[f"out{at}"] = np.ones((self.count, SLOTS), kind, self.pick("C", "F"))
        cube = self.data(self.kinds[0], (*self.grid[:2], self.grid[2] + 1))
        return found | {
            "cube": np.array(cube, order=self.pick("C", "F")),
            "out_cube": np.zeros(self.grid, self.kinds[0], self.pick("C", "F")),
            "out_bins": np.zeros(BINS, np.int32),
            "where": self.numbers.integers(0, self.count, self.count).astype(
                self.pick(np.int32, np.int64, np.uint16)
            ),
            "scalar": self.data(self.kinds[1], 1)[0],
            "n": self.random.randint(0, 5),
            "half": 1.5,
            "count": self.count,
        }

    def body(self):
        return self.block(3, False, self.random.randint(3, 6))

    def case(self):
        arguments, (width, height, depth) = self.arguments(), self.grid
        lines = [line for index in range(self.random.randint(0, 1)) for line in self.helper(f"helper{index}")]
        lines += [
            f"def kernel({', '.join(arguments)}):",
            "    x, y, z = lw.position()",
            "    i = " + self.pick(f"x + {width} * (y + {height} * z)", f"(x * {height} + y) * {depth} + z"),
            f"    own = lw.local(4, np.{self.kinds[3].__name__})",
            "    own[:] = 2",
            *(f"    v{at} = in{at}[i]" for at in range(len(self.kinds))),
            *self.body(),
            *(f"    out{at}[i, 2] = v{at}" for at in range(len(self.kinds))),
        ]
        group = self.pick(None, None, None, (32, 1, 1), (7, 3, 2), (1, 1, 1), (64, 2, 1))
        return Case("\n".join(lines) + "\n", self.grid, group, arguments)
