"""Keeps secrets out of stored runs.

In source code, all strings and comments are masked. In other text, only possible secrets are: values learned from the
environment, arguments and code, and values in positions such as a URL's password.
"""

from __future__ import annotations

import ast
import hashlib
import io
import json
import os
import re
import secrets
import sys
import tokenize
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from dask_ballast.store.texts import storable

MASK = "***"
# Minimum lengths of a secret: under a name like "password", as a word that is not name-like, and as any given value.
_MIN_NAMED_LENGTH, _MIN_WORD_LENGTH, _MIN_GIVEN_LENGTH = 4, 6, 9
_SECRET_NAME = re.compile(
    r"(?i)pass(?!e[sd]|ing)|pwd$(?<!^pwd)(?<!oldpwd)|secret|token(?!s|i[sz])|cred|auth(?!or\b)|\bpin\b|[_i-]key\b"
)
_WORD = re.compile(r"""[^\s'"`,;()\[\]{}<>=]+""")
_PART = re.compile(r"[^\W_]+")
# One part of an ordinary name, as in load_v2, DataFrame or 2024.
_NAME_PART = re.compile(
    r"(?:[a-z]{1,14}|[A-Z]{1,14}|(?:[a-z]+|[A-Z]{0,4})(?:[A-Z][a-z]{2,14})+)?\d{0,4}|\d+[a-zA-Z]{1,3}"
)
# Six consonants in a row suggest random text.
_CONSONANT_RUN = re.compile(r"(?i)[b-df-hj-np-tv-xz]{6}")
_LONG_WORD = re.compile(r"(?!.*[^aeiouy]{4})[a-z]{15,20}")
_PUNCTUATION = re.compile(r"[!#$%&*+?@^|~]\w")
_NUMBER = re.compile(r"[+-]?\d[\d_.]*(e[+-]?\d+)?|True|False|None")
_VALUE = r"""(?P<value>(?<=['"])[^'"]+|[^\s'",;&()\[\]{}<>]+)"""
# Positions of secrets: a URL's credentials, a URL's query, name=value, --option value, and label: value.
_BY_POSITION = [
    re.compile(r"(?<=://)(?P<value>[^\s'\"/@]*:[^\s'\"]*|[^\s'\"/]+)(?=@)"),
    re.compile(r"""://[^\s'"?]*\?(?P<value>[^\s'"]+)"""),
    re.compile(rf"""(?P<name>\w+)=(?:b?\\?['"])?{_VALUE}"""),
    re.compile(rf"""(?<![\w-])(?P<name>--?[a-zA-Z][\w-]*)(?:\\?['"], \\?['"]| )(?!-){_VALUE}"""),
    re.compile(rf"""(?<![\w-])(?P<label>[\w-]+)\\?['"]?: (?:b?\\?['"])?(?:Bearer |Basic )?{_VALUE}"""),
]
# A long random-looking token. This catches secrets that were never learned, such as one from a file or a service.
_RANDOM = re.compile(r"(?<![\w+])(?=[\w+]*[a-z][A-Z\d])(?=[\w+]*[A-Z][a-z\d])(?=[\w+]*\d[a-zA-Z])[A-Za-z\d+]{20,}")


def is_name(word: str) -> bool:
    """Whether it is made of words and small numbers, as names of tasks, columns and files are."""
    parts = _PART.findall(word)
    if _PUNCTUATION.search(word) or _CONSONANT_RUN.search(word):
        return False
    if not all(_NAME_PART.fullmatch(part) or (part.isalpha() and not part.isascii()) for part in parts):
        return False
    # DB_HOST and db_host are names, and DBX_host is not.
    return "_" not in word or word.isupper() or not any(part.isupper() and len(part) > 3 for part in parts)


class Mask:
    """Learns texts that could be secrets from where users keep them, and masks them wherever they recur."""

    def __init__(self) -> None:
        # Certain secrets are not name-like, or had a name like "password", and are masked everywhere. Possible secrets
        # only appeared where a secret could, and are masked in messages but not in task keys.
        self._certain: set[str] = set()
        self._possible: set[str] = set()
        self._salt = secrets.token_bytes(16)

    def learn(self, value: str, name: str = "", given: bool = False) -> None:
        """Learn the secrets in ``value``, which is bound to ``name``.

        ``given`` means that it is a whole argument, environment variable or single-word literal.
        """
        named = bool(_SECRET_NAME.search(name)) and len(value) >= _MIN_NAMED_LENGTH and not _is_path(value)
        if named and (given or value.split() != [value] or not is_name(value) or len(value) > _MIN_WORD_LENGTH):
            self._certain |= _spellings(value)
        elif given and len(value) >= _MIN_GIVEN_LENGTH and not (_is_path(value) or _NUMBER.fullmatch(value)):
            # The name of a library is no secret, and errors are full of it.
            self._possible |= set() if value in sys.modules else _spellings(value)
        for _, found in _positions(value):
            self._possible |= _spellings(found) if len(found) >= _MIN_WORD_LENGTH and "://" in value else set()
        for word in (words := _WORD.findall(value)):
            if len(words) > 2 and _LONG_WORD.fullmatch(word):  # in a sentence
                continue
            if len(word) >= _MIN_WORD_LENGTH and not (is_name(word) or _NUMBER.fullmatch(word) or _is_path(word)):
                pieces = [
                    piece
                    for piece in re.split(r"[:@/?&]", word)
                    if len(piece) >= _MIN_WORD_LENGTH and not is_name(piece)
                ]
                for piece in pieces if "://" in word else [word.rstrip(".:"), *pieces]:
                    self._certain |= _spellings(piece)

    def learn_environment(self, environment: Mapping[str, str]) -> None:
        for name, value in environment.items():
            if not all(map(_is_path, value.split(os.pathsep))):
                self.learn(value, name, given=True)

    def learn_arguments(self, arguments: Sequence[str]) -> None:
        for _, name, value in _split(arguments):
            self.learn(value, name, given=True)

    def learn_code(self, code: str) -> None:
        learned = self.of_code(code)
        self._certain |= learned._certain
        self._possible |= learned._possible

    @staticmethod
    @lru_cache(maxsize=4096)
    def of_code(code: str) -> Mask:
        """The secrets in one module. Cached: every run needs all user modules, which can take seconds to parse."""
        mask = Mask()
        try:
            with warnings.catch_warnings(action="ignore"):
                literals = list(_literals(ast.parse(code)))
        except (SyntaxError, ValueError, RecursionError):  # a notebook's cell, or a file that was cut short
            literals = [(token.string, token.line, True) for token in _tokens_to_mask(code)]
        for value, name, is_prose in literals:
            mask.learn(value, name, given=not is_prose and value.isalnum())
        return mask

    def message(self, text: str) -> str:
        """Mask an error message, or any other text that the user's code wrote."""
        return _RANDOM.sub(MASK, self._masked(text, self._certain | self._possible, lambda _: MASK))

    def key(self, text: str) -> str:
        """Mask a task key, or Ballast's own text with keys in it. Distinct keys stay distinct within one run."""
        return self._masked(text, self._certain, self._tagged)

    def may_change(self, keys: str) -> bool:
        """A fast test of many joined keys: if it is False, ``key`` would change none of them."""
        return bool(re.search(r"://|=|(?<![\w-])-|: ", keys)) or any(secret in keys for secret in self._certain)

    def arguments(self, arguments: Sequence[str]) -> list[str]:
        """Mask a command line. The value of an option or name is kept only if it is a number or an existing path."""
        kept = []
        for head, name, value in _split(arguments):
            harmless = (_NUMBER.fullmatch(value) and not _SECRET_NAME.search(name)) or _is_path(value)
            kept.append(head + (MASK if name and value and not harmless else self.message(value)))
        return kept

    def _tagged(self, secret: str) -> str:
        return MASK + hashlib.blake2b(secret.encode(errors="replace"), key=self._salt, digest_size=4).hexdigest()

    def _masked(self, text: str, known: Iterable[str], replacement: Any) -> str:
        spans = [span for span, _ in _positions(text)]
        for secret in known:
            spans += [found.span() for found in re.finditer(re.escape(secret), text)] if secret in text else ()
        pieces, done = [], 0
        for start, end in _merged(spans):
            pieces += [text[done:start], replacement(text[start:end])]
            done = end
        return storable("".join([*pieces, text[done:]]))


def masked_code(code: str) -> list[str]:
    """The code's lines, with the contents of strings and comments masked. What cannot be tokenized is all masked."""
    lines = code.split("\n")
    for token in reversed(list(_tokens_to_mask(code))):
        (first, start), (last, end) = token.start, token.end
        quoted = re.fullmatch(r"""(?s)(\w*('''|\"\"\"|'|"))(.*)\2""", token.string)
        opening, closing = (quoted[1], quoted[2]) if quoted else ("# " * token.string.startswith("#"), "")
        inside = MASK * (not quoted or bool(quoted[3]))
        rest = closing + lines[last - 1][end:]
        lines[first:last] = [""] * (last - first)
        lines[first - 1] = lines[first - 1][:start] + opening + inside
        lines[last - 1] += rest
    return [line.rstrip() for line in lines]


def digest_of(arguments: Sequence[str], salt: str) -> str:
    """A digest for comparing masked arguments. It is slow and short, so that it cannot confirm a guessed secret."""
    text = json.dumps(list(arguments)).encode()
    return hashlib.scrypt(text, salt=salt.encode(errors="replace"), n=2**14, r=8, p=1, dklen=3).hex()


def _tokens_to_mask(code: str) -> Iterator[tokenize.TokenInfo]:
    """The strings and comments, and then everything after the point where tokenizing fails."""
    read_to = (1, 0)
    with suppress(tokenize.TokenError, SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for token in tokenize.generate_tokens(io.StringIO(code, "\n").readline):
            if token.type == tokenize.ERRORTOKEN and token.string.strip()[:1] in ("'", '"'):
                break
            if tokenize.tok_name[token.type] in ("STRING", "COMMENT", "FSTRING_MIDDLE", "TSTRING_MIDDLE"):
                yield token
            if token.type == tokenize.ENDMARKER:
                return
            read_to = token.end
    for number, line in enumerate(code.split("\n")[read_to[0] - 1 :], read_to[0]):
        if rest := line[(start := read_to[1] * (number == read_to[0])) :]:
            yield tokenize.TokenInfo(tokenize.ERRORTOKEN, rest, (number, start), (number, len(line)), line)


def _literals(node: ast.AST, name: str = "", is_prose: bool = False) -> Iterator[tuple[str, str, bool]]:
    """Each string literal, the names that it is bound to, and whether it is in a raise, assert or subscript."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
        yield node.value if isinstance(node.value, str) else node.value.decode("latin-1"), name, is_prose
    for field, children in ast.iter_fields(node):
        for at, child in enumerate(children if isinstance(children, list) else [children]):
            if isinstance(child, ast.AST):
                prose = is_prose or isinstance(node, ast.Raise | ast.Assert) or field == "slice"
                yield from _literals(child, "" if field == "slice" else _bound_name(node, field, at, name), prose)


def _bound_name(node: ast.AST, field: str, at: int, outer: str) -> str:
    match node, field:
        case ast.Assign(targets), "value":
            return " ".join(map(ast.unparse, targets))
        case ((ast.AnnAssign(target) | ast.NamedExpr(target)), "value"):
            return ast.unparse(target)
        case ast.keyword(str(name)), _:
            return name
        case ast.Dict(keys), "values":
            return str(getattr(keys[at], "value", ""))
        case ast.Dict(), "keys":
            return ""
        # As in environ.get("PASSWORD", "default"), where the first is only a name.
        case ast.Call(args=[ast.Constant(str(first)), *_]), "args" if _SECRET_NAME.search(first) and is_name(first):
            return first if at else ""
    return outer


def _positions(text: str) -> Iterator[tuple[tuple[int, int], str]]:
    """The span and text of each value in a position where secrets occur: see ``_BY_POSITION``."""
    for pattern in _BY_POSITION:
        for found in pattern.finditer(text):
            parts = found.groupdict()
            secret_name = bool(_SECRET_NAME.search(parts.get("name") or parts.get("label") or ""))
            harmless = "label" in parts or ("name" in parts and _NUMBER.fullmatch(parts["value"]))
            if (secret_name or not harmless) and not parts["value"].startswith(MASK):
                yield found.span("value"), parts["value"]


def _split(arguments: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """For each argument, yield its option or name prefix, the name that its value belongs to, and the value."""
    option = ""
    for argument in arguments:
        found = re.fullmatch(r"(?s)(--[\w-]+=?|-[a-zA-Z]|[\w.][\w.-]*=)(.*)", argument)
        if found and (not option or argument.startswith("--") or len(argument) == 2):
            yield found[1], found[1].rstrip("="), found[2]
            option = argument if not found[2] and argument.startswith("-") else ""
        else:
            yield "", option, argument
            option = ""


def _spellings(text: str) -> set[str]:
    """The text, and its escaped forms in a repr, a nested repr, JSON and a URL."""
    forms = {text, repr(text)[1:-1], repr(repr(text))[2:-2], json.dumps(text)[1:-1], quote(text, "", errors="replace")}
    return {form for form in forms if len(form) >= _MIN_NAMED_LENGTH}


def _is_path(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110 (Path raises on text that is too long, and takes "" for a folder)


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, before = merged.pop()
            end = max(end, before)
        merged.append((start, end))
    return merged
