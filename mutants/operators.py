"""Every mutant of a source file. A mutant is the file with one small, mechanical change.

| Operator  | Change                                                                              |
|-----------|-------------------------------------------------------------------------------------|
| compare   | `<` and `<=`, `>` and `>=`, `==` and `!=`, `in` and `not in`, `is` and `is not` swap |
| logic     | `and` and `or` swap, or one of their operands is dropped, or a `not` is             |
| condition | What an `if`, a filter or a `case` tests is always true, or always false            |
| number    | A number is one greater; `+` and `-` swap; `min` and `max` do                       |
| truth     | `True` and `False` swap; `any` and `all` do                                         |
| statement | A call (such as `require`), an update, a `del`, a `raise` or a jump is dropped      |

Three things are left alone. Weakening an `assert` that holds changes nothing. `frozen=` is for the type
checker to enforce. Dropping the assignment of a local name gives only a NameError, which is too easy.
"""

import ast
import copy
import difflib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

_PAIRS = [
    *((ast.Lt, ast.LtE), (ast.Gt, ast.GtE), (ast.Eq, ast.NotEq), (ast.In, ast.NotIn), (ast.Is, ast.IsNot)),
    *((ast.And, ast.Or), (ast.Add, ast.Sub), ("min", "max"), ("any", "all")),
]
_OTHER = dict(_PAIRS) | {second: first for first, second in _PAIRS}

Route = tuple[tuple[str, int | None], ...]
"""The way from a module's tree to one of its nodes: at each step a field, and a position if it is a list."""


@dataclass(frozen=True)
class Mutant:
    name: str
    """Such as `tally.Tally.add:3fa2c1`. It depends on the statement's text, and not on its line."""
    path: Path
    scope: tuple[str, ...]
    """The classes and functions around the change, outermost first."""
    lines: range
    """Of the changed statement, without its body."""
    route: Route
    replacement: ast.AST

    def tree(self) -> ast.Module:
        tree = parent = ast.parse(self.path.read_bytes())
        *steps, (field, position) = self.route
        for step, index in steps:
            parent = getattr(parent, step) if index is None else getattr(parent, step)[index]
        if position is None:
            setattr(parent, field, self.replacement)
        else:
            getattr(parent, field)[position] = self.replacement
        return tree

    def diff(self) -> str:
        trees = ast.parse(self.path.read_bytes()), self.tree()
        before, after = (ast.unparse(tree).splitlines() for tree in trees)
        return "\n".join([*difflib.unified_diff(before, after, n=1, lineterm="")][3:])


def mutants_of(path: Path) -> list[Mutant]:
    found, taken = [], Counter()

    def visit(node: ast.AST, route: Route, scope: tuple[str, ...], lines: range, text: str) -> None:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            scope = (*scope, node.name)
        if isinstance(node, ast.stmt | ast.match_case):
            lines, text = _lines(node), ast.unparse(node).strip().partition("\n")[0]
        for replacement in _replacements(node, is_condition=_is_condition(route)):
            change = (scope, text, ast.unparse(node), ast.unparse(replacement))
            taken[change] += 1
            code = sha256(repr((change, taken[change])).encode()).hexdigest()[:6]
            name = f"{'.'.join((path.stem, *scope))}:{code}"
            found.append(Mutant(name, path, scope, lines, route, ast.copy_location(replacement, node)))
        for field, value in ast.iter_fields(node):
            for position, child in enumerate(value) if isinstance(value, list) else [(None, value)]:
                if isinstance(child, ast.AST) and not _is_left_alone(child):
                    visit(child, (*route, (field, position)), scope, lines, text)

    visit(ast.parse(path.read_bytes()), (), (), range(0), "")
    return found


def _is_left_alone(node: ast.AST) -> bool:
    return isinstance(node, ast.Assert) or (isinstance(node, ast.keyword) and node.arg == "frozen")


def _is_condition(route: Route) -> bool:
    return bool(route) and route[-1][0] in ("test", "ifs", "guard")


def _lines(node: ast.stmt | ast.match_case) -> range:
    first = node.pattern.lineno if isinstance(node, ast.match_case) else node.lineno
    if isinstance(node, ast.Match):
        return range(first, node.subject.end_lineno + 1)
    end = node.body[0].lineno if hasattr(node, "body") else node.end_lineno + 1
    return range(first, max(end, first + 1))


def _with(node: ast.AST, **fields: object) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _replacements(node: ast.AST, is_condition: bool) -> Iterator[ast.AST]:
    if is_condition and not isinstance(node, ast.Constant):
        yield from (ast.Constant(True), ast.Constant(False))
    match node:
        case ast.Compare(ops=ops):
            for index, op in enumerate(ops):
                yield _with(node, ops=[*ops[:index], _OTHER[type(op)](), *ops[index + 1 :]])
        case ast.BoolOp(op=op, values=values):
            yield _with(node, op=_OTHER[type(op)]())
            for index in range(len(values)):
                rest = values[:index] + values[index + 1 :]
                yield _with(node, values=rest) if len(rest) > 1 else copy.copy(rest[0])
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield copy.copy(operand)
        case ast.BinOp(op=ast.Add() | ast.Sub() as op):
            yield _with(node, op=_OTHER[type(op)]())
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield ast.Constant(value + 1)
        case ast.Name(id="min" | "max" | "any" | "all" as name, ctx=ast.Load()):
            yield _with(node, id=_OTHER[name])
        case ast.Expr(value=ast.Call() | ast.Yield() | ast.YieldFrom()) | ast.AugAssign() | ast.Delete():
            yield ast.Pass()
        case ast.Assign(targets=targets) if any(map(_is_stored_outside, targets)):
            yield ast.Pass()
        case ast.Return(value=None) | ast.Raise() | ast.Continue() | ast.Break():
            yield ast.Pass()


def _is_stored_outside(target: ast.expr) -> bool:
    return any(isinstance(node, ast.Attribute | ast.Subscript) for node in ast.walk(target))
