"""Refuses source that is nested so deeply that clang would overflow its stack, which ends the process."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.frontends.metal.tokens import SourceMap, Token

# In links of a chain such as `a + b + c`. What clang's parser recurses on is heavier.
MAX_DEPTH = 2048
MAX_TYPE_DEPTH = 256
_HEAVY = 8

_LINKS = "+ - * / % & | ^ && || == != <= >= < > >> << ->* .* <=> and or xor bitand bitor not_eq"
_PREFIXES = "! ~ sizeof alignof new delete throw not compl __extension__ __real __imag __real__ __imag__"
_ASSIGNMENTS = "? = += -= *= /= %= &= |= ^= <<= >>= and_eq or_eq xor_eq template"
_ROLES = {
    **dict.fromkeys(_LINKS.split(), "link"),
    **dict.fromkeys(_PREFIXES.split(), "prefix"),
    **dict.fromkeys(_ASSIGNMENTS.split(), "assignment"),
    **dict.fromkeys((".", "->", "::", "++", "--"), "suffix"),
    **dict.fromkeys(("if", "for", "while", "do", "switch", ":"), "statement"),
    **dict.fromkeys("([{", "open"),
    **dict.fromkeys(")]}", "close"),
    **dict.fromkeys(",;", "separator"),
}
_MAY_BE_PREFIXES = frozenset({"+", "-", "*", "&", "&&", "++", "--", "(", "<"})


@dataclass(slots=True)
class _Level:
    """The depth within one pair of brackets, by how long each share of it lasts."""

    outer: int
    statement: int = 0
    expression: int = 0
    operand: int = 0
    commas: int = 0

    @property
    def depth(self) -> int:
        return self.outer + self.statement + self.expression + self.operand


def check_nesting(tokens: list[Token], sources: SourceMap) -> None:
    if len(tokens) * _HEAVY > MAX_DEPTH:
        words = [token[0] for token in tokens] + [""]
        if at := _deep_statement(words):
            raise sources.error(tokens[at][1], "this statement is too long or too deeply nested: split it up")
        if at := _deep_type(words):
            raise sources.error(
                tokens[at][1], f"this type is too deeply nested: the limit is {MAX_TYPE_DEPTH}"
            )


def _deep_statement(words: list[str]) -> int | None:
    level, outer = _Level(0), []
    for at, word in enumerate(words):
        role = _ROLES.get(word)
        if role is None:
            continue
        before = words[at - 1]
        # After a parenthesis, an operator may as well be a prefix that follows a cast.
        if role == "prefix" or (word in _MAY_BE_PREFIXES and before in _ROLES and before != "]"):
            level.operand += _HEAVY
            if before == ")" and role == "link" and not _ends_in_cast(words, at):
                level.operand, level.expression = 0, level.expression + 1
        elif role == "link":
            level.operand, level.expression = 0, level.expression + (_HEAVY if word == "<" else 1)
        elif role == "assignment":
            level.operand, level.expression = 0, level.expression + _HEAVY
        elif role == "statement":
            level.statement += 2
        elif role != "separator":
            level.operand += 1
        reached = level.depth
        if role == "open":
            outer.append(level)
            level = _Level(reached + _HEAVY // 2)
        elif role == "close" and outer:
            # Only between braces are commas sure to make a flat list.
            reached += level.commas if word != "}" else 0
            level = outer.pop()
        if word in (",", ";", "}"):
            reached += level.commas if word == ";" else 0
            level.commas = 0 if word == ";" else level.commas + (word == ",")
            level.expression = level.operand = 0
            if word != "," and words[at + 1] not in ("else", "while"):
                level.statement = 0
        if reached > MAX_DEPTH:
            return at
    return None


def _ends_in_cast(words: list[str], at: int) -> bool:
    """Whether the parentheses before `at` could hold a type. Those of a call, or with a sum, could not."""
    for start in range(at - 2, max(at - 16, 0), -1):
        if words[start] == "(":
            return not words[start - 1].isidentifier() or words[start - 1] in _ROLES
        if words[start] in ("+", "-", "/", ".", "->"):
            return False
    return True


def _deep_type(words: list[str]) -> int | None:
    """Takes each class to hold every class that is mentioned before the next one begins."""
    starts = [at for at, word in enumerate(words) if word in ("struct", "class", "union")]
    depths: dict[str, int] = {}
    for start, stop in (
        zip(starts, [*starts[1:], len(words)], strict=True) if len(starts) > MAX_TYPE_DEPTH else ()
    ):
        name = words[start + 1]
        if name.isidentifier() and words[start + 2] in ("{", ":"):
            depths[name] = 1 + max(depths.get(word, 0) for word in words[start:stop] if word != name)
            if depths[name] > MAX_TYPE_DEPTH:
                return start
    return None
