"""Refuses source that is nested so deeply that clang would overflow its stack, which ends the process."""

from __future__ import annotations

from lanewise.frontends.metal.tokens import SourceMap, Token

# In links of a chain such as `a + b + c`. Constructs that clang's parser recurses on weigh more.
MAX_DEPTH = 2048
_HEAVY = 8
_CHAINING = frozenset("+ - * / % & | ^ && || . -> :: == != <= >= > >> << ++ -- ( [".split())  # noqa: SIM905
_NESTING = frozenset(
    "! ~ ? = += -= *= /= %= &= |= ^= <<= >>= < { if for while do switch sizeof alignof new delete throw "  # noqa: SIM905
    "not compl __extension__ __real __imag __real__ __imag__ template".split()
)
_PREFIXES = frozenset({"+", "-", "*", "&", "&&", "++", "--", "("})
_WEIGHTS = {
    **dict.fromkeys((*_CHAINING, "and", "or", "xor", "bitand", "bitor", "not_eq", "->*", ".*", "<=>"), 1),
    **dict.fromkeys(_NESTING, _HEAVY),
    **dict.fromkeys(")]},;", 0),
    ":": 2,
    "if": 2,
}


def check_nesting(tokens: list[Token], sources: SourceMap) -> None:
    if len(tokens) * _HEAVY <= MAX_DEPTH:
        return
    # `floor` is the depth at the innermost open bracket, where each statement or element starts again.
    depth = floor = commas = 0
    outer: list[tuple[int, int, int]] = []
    for at, (word, place, _) in enumerate(tokens):
        weight = _WEIGHTS.get(word)
        if weight is None:
            continue
        if word in _PREFIXES and tokens[at - 1][0] in _WEIGHTS and tokens[at - 1][0] != "]":
            # After a parenthesis this may be either an operator or a prefix that follows a cast.
            weight = 4 if tokens[at - 1][0] == ")" else _HEAVY
        depth += weight
        reached = depth
        if word in ("(", "[", "{"):
            outer.append((depth - weight + (word != "{"), floor, commas))
            floor, commas = depth, 0
        elif word in (")", "]", "}") and outer:
            # Only in braces are commas sure to be a flat list.
            reached += commas if word != "}" else 0
            depth, floor, commas = outer.pop()
        elif word == ",":
            depth, commas = floor, commas + 1
        if word == ";":
            reached, commas = reached + commas, 0
        if word in (";", "}") and (at + 1 == len(tokens) or tokens[at + 1][0] != "else"):
            depth = floor
        if reached > MAX_DEPTH:
            raise sources.error(
                place, "this statement is too long or too deeply nested: split it into several"
            )
