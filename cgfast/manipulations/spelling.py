"""Tasks and chains as text, for flags and studies. It reads like the Python for them, but nothing in it is run:

gaussian(sigma=(0, 3), p=0.5), jpeg(quality=(30, 100), p=0.5)
none, jpeg(quality=(30, 60), name="coarse"), median
{clean: none, filtered: [blur, median(size=3)]}
"""

import ast
from typing import Any

from cgfast.errors import CgfastError
from cgfast.manipulations.definitions import Manipulation
from cgfast.manipulations.making import manipulation

MOST_CHARACTERS = 10_000
_EXAMPLE = "gaussian(sigma=(0, 3)), jpeg(quality=(30, 100), subsampling='4:4:4')"


def parse_task(text: str) -> list[Manipulation] | dict[str, list[Manipulation]]:
    """What `PretextTask` takes."""
    items = _items(text)
    if len(items) != 1 or not isinstance(classes := items[0], ast.Dict):
        return [_manipulation(item, _keywords(item)) for item in items]
    named = {_word(key): _one_of(value) for key, value in zip(classes.keys, classes.values, strict=True)}
    if len(named) < len(classes.keys):
        raise CgfastError("two classes have the same name")
    return named


def parse_chain(text: str) -> list[tuple[list[Manipulation], float]]:
    """What `Augment` takes."""
    return list(map(_step, _items(text)))


def _unreadable(part: str | ast.AST | None) -> CgfastError:
    text = ast.unparse(part) if isinstance(part, ast.AST) else part
    return CgfastError(f"cannot read {text!r}; write manipulations with commas between them, such as: {_EXAMPLE}")


def _items(text: str) -> list[ast.expr]:
    if len(text) > MOST_CHARACTERS:
        raise CgfastError(f"a task or a chain has at most {MOST_CHARACTERS:,} characters, not {len(text):,}")
    try:
        whole = ast.parse(f"[{text}\n]", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise _unreadable(text) from error
    if not isinstance(whole, ast.List):
        raise _unreadable(text)
    # Brackets around it all are those of the Python list.
    return whole.elts[0].elts if len(whole.elts) == 1 and isinstance(whole.elts[0], ast.List) else whole.elts


def _word(node: ast.expr | None) -> str:
    """With or without quotes. Python takes a hyphen for a minus."""
    match node:
        case ast.Name(word) | ast.Constant(str(word)):
            return word
        case ast.BinOp(left, ast.Sub(), right):
            return f"{_word(left)}-{_word(right)}"
        case ast.Call(function):
            return _word(function)
    raise _unreadable(node)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_value, items))
        case ast.Constant(int(number) | float(number)):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number) | float(number))):
            return -number
        case ast.Call():
            raise _unreadable(node)
    return _word(node)


def _keywords(node: ast.expr) -> dict[str, Any]:
    call = node.right if isinstance(node, ast.BinOp) else node
    if not isinstance(call, ast.Call):
        return {}
    keywords = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    if call.args or len(keywords) < len(call.keywords) or "kind" in keywords:
        raise _unreadable(node)
    return keywords


def _manipulation(node: ast.expr, keywords: dict[str, Any]) -> Manipulation:
    name = keywords.pop("name", None)
    return manipulation(_word(node), None if name is None else str(name), **keywords)


def _one_of(node: ast.expr) -> list[Manipulation]:
    return [_manipulation(item, _keywords(item)) for item in (node.elts if isinstance(node, ast.List) else [node])]


def _step(node: ast.expr) -> tuple[list[Manipulation], float]:
    match node:
        case ast.Tuple([choices, given]):
            manipulations, chance = _one_of(choices), _value(given)
        case ast.List():
            manipulations, chance = _one_of(node), 1
        case _:
            keywords = _keywords(node)
            chance = keywords.pop("p", 1)
            manipulations = [_manipulation(node, keywords)]
    if not isinstance(chance, int | float):
        raise CgfastError(f"a step's probability must be a number, not {chance!r}")
    return manipulations, chance
