"""Users' words as they appear in generated source, where they can never be more than names and comments."""

from __future__ import annotations

import re
import unicodedata

_MAX_NAME, _MAX_COMMENT = 40, 160


def identifier(text: str) -> str:
    """The nearest name of ASCII letters, digits and single underscores that starts with a letter."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    name = "_".join(re.findall("[A-Za-z0-9]+", plain[:_MAX_NAME]))
    return name if name[:1].isalpha() else f"n{name}"


def comment(text: str) -> str:
    """One line of comment. Nothing in the text can end it early or splice the next line onto it."""
    shown = "".join(each if each.isprintable() else " " for each in text[:_MAX_COMMENT])
    return f"// {shown}".replace("??/", "?? /").rstrip("\\ ")


class Names:
    """Gives each thing its own name. All end in an underscore, unlike keywords, built-ins and our names."""

    def __init__(self) -> None:
        self._given: dict[object, str] = {}
        self._taken: set[str] = set()

    def of(self, thing: object, wish: str) -> str:
        if thing not in self._given:
            stem = identifier(wish)
            name, count = f"{stem}_", 1
            while name in self._taken:
                count += 1
                name = f"{stem}_{count}_"
            self._taken.add(name)
            self._given[thing] = name
        return self._given[thing]
