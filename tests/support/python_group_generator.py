"""Seeded random kernels whose threads exchange values through group memory and SIMD functions.

In the reference each thread is a Python generator, which yields where the kernel waits for the others.
"""

import itertools
import math
import re
from dataclasses import dataclass

import numpy as np

from tests.support.python_generator import Case, Generator, name_of


@dataclass
class GroupCase(Case):
    width: int = 32

    def reference_text(self):
        text = re.sub(r"lw\.simd_(sum|prefix_sum)\((.*)\)\n", r"yield '\1', \2\n", self.text)
        return text.replace("lw.barrier()", "yield 'barrier', 0")

    def run(self, language, thread):
        groups = {}
        for position in itertools.product(*map(range, self.grid)):
            groups.setdefault(tuple(np.floor_divide(position, self.group).tolist()), []).append(position)
        for group, positions in groups.items():
            tile, threads = np.zeros(math.prod(self.group), self.arguments["in3"].dtype), {}
            language.shared, language.group_position = (
                (lambda *_, tile=tile: tile),
                (lambda group=group: group),
            )
            for position in positions:
                local = tuple(np.mod(position, self.group).tolist())
                language.position, language.local_position = (lambda at=position: at), (lambda at=local: at)
                index = int(np.ravel_multi_index(local[::-1], self.group[::-1]))
                threads[index] = thread()
                next(threads[index])
            self.finish(threads)

    def finish(self, threads):
        answers = dict.fromkeys(threads)
        while answers:
            waiting = {}
            for index, answer in answers.items():
                try:  # noqa: SIM105
                    waiting[index] = threads[index].send(answer)
                except StopIteration:
                    pass
            answers = {index: self.answer(index, waiting) for index in waiting}

    def answer(self, index, waiting):
        what, first = waiting[index][0], index - index % self.width
        lanes = range(first, {"barrier": first, "sum": first + self.width, "prefix_sum": index}[what])
        return np.sum([waiting[lane][1] for lane in lanes if lane in waiting], dtype=np.int32)


class GroupGenerator(Generator):
    def __init__(self, seed, width):
        super().__init__(seed)
        self.width = width
        self.group = self.pick(
            (64, 1, 1), (32, 1, 1), (100, 1, 1), (5, 1, 1), (16, 4, 1), (7, 3, 2), (1, 1, 1)
        )
        self.size = math.prod(self.group)

    def uniform(self):
        return self.pick("n", "(gx + gy) % 3", "2", *self.counters)

    def together(self, depth, in_loop=False):
        """A block that all the threads of a group enter, or none."""
        lines = []
        for _ in range(self.random.randint(2, 3)):
            choice = self.random.random()
            if choice < 0.3:
                lines += [line[4:] for line in self.block(1, False, 1)]
            elif choice < 0.6 and depth:
                lines += self.uniform_construct(depth)
            elif choice < 0.7:
                leaves = in_loop and self.random.random() < 0.7
                way = self.pick("break", "continue") if leaves else "return"
                lines += [
                    f"if {self.uniform()} == 1 {'' if leaves else 'and ' + self.condition(0)}:",
                    f"    {way}",
                ]
            else:
                lines += self.exchange()
        return ["    " + line for line in lines]

    def uniform_construct(self, depth):
        if self.random.random() < 0.4:
            lines = [f"if {self.uniform()} < 2:", *self.together(depth - 1)]
            return lines + (["else:", *self.together(depth - 1)] if self.random.random() < 0.5 else [])
        head = f"for k{next(self.serial)} in range({self.uniform()}):"
        self.counters.append(head.split()[1])
        lines = [head, *self.together(depth - 1, True)]
        self.counters.pop()
        return lines

    def exchange(self):
        name, kind = self.pick(*self.variables.items())
        if self.random.random() < 0.3:
            total = f"total = lw.simd_{self.pick('sum', 'prefix_sum')}({self.typed(np.int32, 1)})"
            return [total, f"{name} = {name_of(kind)}(total)"]
        other = self.pick(f"(t + {self.small()}) % {self.size}", f"{self.size - 1} - t", "t // 2", "0", "t")
        store = f"tile[t] = {self.typed(self.kinds[3], 1)}"
        store = self.pick(store, f"if {self.condition(0)}: {store}")
        return [store, "lw.barrier()", f"{name} = {name_of(kind)}(tile[{other}])", "lw.barrier()"]

    def body(self):
        return [
            "    tx, ty, tz = lw.local_position()",
            "    gx, gy, _ = lw.group_position()",
            f"    t = tx + {self.group[0]} * (ty + {self.group[1]} * tz)",
            f"    tile = lw.shared({self.size}, np.{self.kinds[3].__name__})",
            "    if t == 0: tile[:] = 1",
            "    lw.barrier()",
            *self.together(2),
        ]

    def case(self):
        plain = super().case()
        return GroupCase(plain.text, plain.grid, self.group, plain.arguments, self.width)
