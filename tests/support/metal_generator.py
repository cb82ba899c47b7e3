"""Writes random scalar functions that mean the same in Metal and in C++ with wrapping integers."""

import random

INTEGERS = ("bool", "char", "uchar", "short", "ushort", "int", "uint", "long", "ulong")
TYPES = (*INTEGERS, "int", "uint", "float", "float")
INPUTS = len(TYPES)

# These keep clear of what C++ leaves undefined. A product that passes through `same` cannot fuse.
HELPERS = """
template <class T> T same(T x) { return x; }
template <class T> T divisor(T x) { return x == T(0) || x == T(-1) ? T(3) : x; }
inline float tame(float x) { return x > -100.0f && x < 100.0f ? (x < 0 ? -x : x) : 7.5f; }
inline ulong bits(float x) { return x != x ? 1 : as_type<uint>(x); }
template <class T> ulong bits(T x) { return ulong(x); }
template <class T, class U> void blend(thread T& x, U y) {
    if (y > U(3)) { x = T(x + 1); return; } x = T(!x);
}
"""


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.variables = {f"v{index}": type for index, type in enumerate(TYPES)}
        self.counters = []
        self.names = 0

    def function(self, name):
        """`ulong name(device const long* in)`, which reads INPUTS numbers and hashes its variables."""
        lines = [
            f"{type} {each} = {f'float(int(in[{index}])) / 16' if type == 'float' else f'in[{index}]'};"
            for index, (each, type) in enumerate(self.variables.items())
        ]
        lines += ["int table[4] = {1, 2};", "ulong hash = 0;"]
        lines += [self.statement(3, in_loop=False) for _ in range(5)]
        lines += [f"hash = hash * 31 + bits({each});" for each in self.variables]
        lines += [f"hash = hash * 31 + table[{index}];" for index in range(4)]
        return f"ulong {name}(device const long* in) {{\n" + "\n".join(lines) + "\nreturn hash;\n}\n"

    def variable(self, is_float):
        return self.random.choice(
            [name for name, type in self.variables.items() if (type == "float") == is_float]
        )

    def integer(self, depth):
        choose = self.random.choice
        if depth == 0:
            literal = choose(
                ["0", "1", "2", "7", "-3", "255", "65536u", "2147483647", "4294967295u", "(1L << 40)"]
            )
            return choose([self.variable(False)] * 3 + [f"({literal})", *self.counters])
        a, b = self.integer(depth - 1), self.integer(self.random.randrange(depth))
        match self.random.randrange(12):
            case 0:
                return f"({a} {choose('/%')} divisor(+{b}))"
            case 1:
                return f"({a} {choose(['<<', '>>'])} ({b} & 31))"
            case 2:
                return f"({choose('-~!+')}{a})"
            case 3:
                return f"({self.condition(depth - 1)} ? {a} : {b})"
            case 4:
                return f"{choose(INTEGERS)}({a})"
            case 5:
                return self.condition(depth - 1)
            case 6:
                return f"{choose(INTEGERS)}(tame({self.real(depth - 1)}))"
            case 7:
                return f"table[{a} & 3]"
        return f"({a} {choose('+-*&|^')} {b})"

    def real(self, depth):
        choose = self.random.choice
        if depth == 0:
            return choose([self.variable(True)] * 3 + ["0.5f", "3.0f", "(-1.25f)", "1e10f"])
        a = self.real(depth - 1)
        b = choose([self.real, self.real, self.integer])(self.random.randrange(depth))
        match self.random.randrange(7):
            case 0:
                return f"same({a} * {b})"
            case 1:
                return f"({self.condition(depth - 1)} ? {a} : {b})"
            case 2:
                return f"float({self.integer(depth - 1)})"
            case 3:
                return f"same(-{a})"
            case 4:
                return f"same({a} / {b})"
        return f"({a} {choose('+-')} {b})"

    def condition(self, depth):
        choose = self.random.choice
        if depth and self.random.random() < 0.3:
            return f"({self.condition(depth - 1)} {choose(['&&', '||'])} {self.condition(depth - 1)})"
        a, b = (choose([self.integer, self.integer, self.real])(depth) for _ in range(2))
        return f"({a} {choose(['<', '<=', '>', '>=', '==', '!='])} {b})"

    def assignment(self):
        choose, target = self.random.choice, self.variable(False)
        match self.random.randrange(9):
            case 0 | 1:
                return f"{self.variable(True)} {choose(['=', '+=', '-=', '*='])} {self.real(2)};"
            case 2 if self.variables[target] != "bool":
                return f"hash += {choose(['++{}', '--{}', '{}++', '{}--']).format(target)};"
            case 3:
                return f"{target} {choose(['<<=', '>>='])} {self.integer(1)} & 31;"
            case 4:
                return f"table[{self.integer(1)} & 3] {choose(['=', '+=', '^='])} {self.integer(2)};"
            case 5:
                return f"blend({target}, {self.integer(1)});"
        return f"{target} {choose(['=', '=', '+=', '-=', '*=', '&=', '|=', '^='])} {self.integer(3)};"

    def block(self, depth, in_loop):
        return (
            "{\n"
            + "\n".join(self.statement(depth, in_loop) for _ in range(self.random.randint(1, 3)))
            + "\n}"
        )

    def statement(self, depth, in_loop):
        match self.random.randrange(11) if depth else None:
            case 0 | 1:
                return f"if {self.condition(1)} {self.block(depth - 1, in_loop)}"
            case 2:
                then, otherwise = (self.block(depth - 1, in_loop) for _ in range(2))
                return f"if {self.condition(1)} {then} else {otherwise}"
            case 3 | 4:
                return self.loop(depth)
            case 5:
                labels = self.random.sample(["case 0", "case 1", "case 2: case 5", "case 3", "default"], 3)
                arms = (
                    f"{each}: {self.block(depth - 1, in_loop)} {self.random.choice(['break;', ''])}"
                    for each in labels
                )
                return f"switch (int({self.integer(1)} & 7)) {{\n{' '.join(arms)}\n}}"
        if self.random.random() < 0.2:
            exits = ["break;", "continue;"] * 2 * in_loop + [f"return hash + {self.integer(1)};"]
            return f"if ({self.condition(1)} && ({self.integer(0)} & 1)) {self.random.choice(exits)}"
        return self.assignment()

    def loop(self, depth):
        self.names += 1
        name, limit = f"n{self.names}", self.random.choice(["3", f"int({self.integer(1)} & 3)"])
        self.counters.append(name)
        body = self.block(depth - 1, in_loop=True)
        self.counters.pop()
        return self.random.choice(
            [
                f"for (int {name} = 0; {name} < {limit}; {name}++) {body}",
                f"{{ int {name} = {limit}; while ({name}-- > 0) {body} }}",
                f"{{ int {name} = {limit}; do {body} while (--{name} > 0); }}",
            ]
        )
