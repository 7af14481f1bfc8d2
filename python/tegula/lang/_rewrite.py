"""Turns a function's control flow into calls of _runtime.py, which can see whether a condition is a tile.

Each block of statements becomes an inner function that shares the variables of the whole:

    if x < 0:                       def then():
        y = -x             ->           nonlocal y
                                        y = -x
                                    flow.if_(("y",), x < 0, then)
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

RUNTIME = "_tegula"
_FLOW = f"{RUNTIME}_flow"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


class Unsupported(Exception):
    """The function must run as it is."""


def rewrite(node: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    body: list[ast.stmt] = node.body if isinstance(node, ast.FunctionDef) else [_at(node.body, ast.Return(node.body))]
    return _at(node, _function("function", node.args, _Rewriter(node.args, body).function_body()))


def _at[Node: ast.AST](model: ast.AST, node: Node) -> Node:
    """`node`, at the first line of `model`."""
    placed: Any = ast.copy_location(node, model)
    placed.end_lineno, placed.end_col_offset = placed.lineno, placed.col_offset
    return node


def _function(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    return ast.FunctionDef(name, parameters, body, decorator_list=[], returns=None, type_params=[])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _assign(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def _call(owner: str, method: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(_load(owner), method, ast.Load()), list(arguments), [])


def _deferred(value: ast.expr) -> ast.Lambda:
    return ast.Lambda(_parameters(), value)


def _walk(*nodes: ast.AST) -> Iterator[ast.AST]:
    """Within one scope."""
    for node in nodes:
        yield node
        if isinstance(node, ast.comprehension):
            yield from _walk(node.iter, *node.ifs)
        elif not isinstance(node, _SCOPES):
            yield from _walk(*ast.iter_child_nodes(node))


def _bound(*nodes: ast.AST) -> set[str]:
    names: set[str | None] = set()
    for node in _walk(*nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.MatchMapping):
            names.add(node.rest)
        elif isinstance(node, (*_SCOPES, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)):
            names.add(getattr(node, "name", None))
    return {name for name in names if name is not None}


def _may_jump(node: ast.AST) -> bool:
    """Whether `node` may end otherwise than by reaching its end."""
    if isinstance(node, ast.For | ast.While):
        return any(isinstance(inner, ast.Return) for inner in _walk(*node.body)) or any(map(_may_jump, node.orelse))
    if isinstance(node, _SCOPES):
        return False
    return isinstance(node, ast.Return | ast.Break | ast.Continue) or any(map(_may_jump, ast.iter_child_nodes(node)))


def _binds(*nodes: ast.AST) -> bool:
    """Such an expression cannot move into a lambda."""
    return any(isinstance(node, ast.NamedExpr) for node in _walk(*nodes))


class _Rewriter(ast.NodeTransformer):
    def __init__(self, parameters: ast.arguments, body: list[ast.stmt]) -> None:
        self._body = body
        self._parameters = [node.arg for node in _walk(parameters) if isinstance(node, ast.arg)]
        self._globals = {name for node in _walk(*body) if isinstance(node, ast.Global) for name in node.names}
        self._nonlocals = {name for node in _walk(*body) if isinstance(node, ast.Nonlocal) for name in node.names}
        self._locals = _bound(*body) - self._globals - self._nonlocals - set(self._parameters)
        # Any call may rebind what an inner function declares nonlocal.
        inner = (node for scope in _walk(*body) if isinstance(scope, _SCOPES) for node in ast.walk(scope))
        shared = {name for node in inner if isinstance(node, ast.Nonlocal) for name in node.names}
        self._shared = shared & (self._locals | self._nonlocals | set(self._parameters))

    def function_body(self) -> list[ast.stmt]:
        last = self._body[-1]
        # An annotation makes a name local without binding it.
        declarations = [
            ast.AnnAssign(ast.Name(name, ast.Store()), ast.Constant(None), None, 1) for name in self._locals
        ]
        return [
            *self._declare(self._nonlocals),
            *declarations,
            _assign(_FLOW, _call(RUNTIME, "Flow")),
            *self._block([*self._body, _at(last, ast.Return(None))]),
            _at(last, ast.Return(_call(_FLOW, "result"))),
        ]

    def _declare(self, nonlocals: set[str]) -> list[ast.stmt]:
        kinds = (ast.Global, self._globals), (ast.Nonlocal, nonlocals)
        return [kind(sorted(names)) for kind, names in kinds if names]

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for number, statement in enumerate(statements):
            rest = statements[number + 1 :] if _may_jump(statement) else []
            block += [new if new is statement else _at(statement, new) for new in self._statement(statement)]
            if rest:
                return block + [_at(rest[0], new) for new in self._hand_over("rest", rest, [], rest)]
        return block

    def _hand_over(
        self, method: str, whole: Sequence[ast.AST], heads: list[ast.expr], *blocks: list[ast.stmt] | ast.expr
    ) -> list[ast.stmt]:
        """A function for each of `blocks` that is not empty, and the call that takes them."""
        rebound = {name for node in _walk(*whole) if (name := self._subscripted(node))}
        names = (_bound(*whole) | rebound | self._shared) - self._globals
        functions = []
        for number, block in enumerate(block for block in blocks if block):
            body = self._block(block) if isinstance(block, list) else [_at(block, ast.Return(self._test(block)))]
            parameters = _parameters(f"{RUNTIME}_item") if method == "for_" and number == 0 else _parameters()
            functions.append(_function(f"{RUNTIME}_{method}{number}", parameters, [*self._declare(names), *body]))
        arguments = [ast.Constant(tuple(sorted(names))), *heads, *(_load(function.name) for function in functions)]  # type: ignore[arg-type]
        return [*functions, ast.Expr(_call(_FLOW, method, *arguments))]

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        match node:
            case ast.If():
                return self._hand_over("if_", node.body + node.orelse, [self._test(node.test)], node.body, node.orelse)
            case ast.For():
                bind = _at(node, ast.Assign([node.target], _load(f"{RUNTIME}_item")))
                body = [bind, *node.body]
                named: list[ast.expr] = [_load(part.id) for part in _walk(node.iter) if isinstance(part, ast.Name)]
                heads = [self.visit(node.iter), _deferred(ast.Tuple(named, ast.Load()))]
                return self._hand_over("for_", body + node.orelse, heads, body, node.orelse)
            case ast.While():
                return self._hand_over("while_", [node], [], node.test, node.body, node.orelse)
            case ast.Return():
                result = self.visit(node.value or ast.Constant(None))
                return [ast.Expr(_call(_FLOW, "jump", ast.Constant("RETURN"), result))]
            case ast.Break() | ast.Continue():
                return [ast.Expr(_call(_FLOW, "jump", ast.Constant(type(node).__name__.upper())))]
            case ast.Assert() if not _binds(node):
                message = self.visit(node.msg or ast.Constant(f"assert {ast.unparse(node.test)} fails"))
                return [ast.Assert(_call(RUNTIME, "holds", self.visit(node.test), _deferred(message)), message)]
            case ast.Global() | ast.Nonlocal() | ast.Pass() | ast.AnnAssign(value=None):
                return [ast.Pass()]
            case ast.AnnAssign(value=ast.expr() as value):
                return self._statement(_at(node, ast.Assign([node.target], value)))
            case ast.Try() | ast.TryStar() if _may_jump(node) and (node.orelse or node.finalbody):
                raise Unsupported
        return [self.visit(node), ast.Expr(_call(RUNTIME, "audit"))]

    def _subscripted(self, node: ast.AST) -> str | None:
        """The local variable, if `node` assigns to the subscript of one."""
        match node:
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()) if name in self._locals:
                return name
        return None

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, _SCOPES):
            return node  # It is rewritten when it is called.
        for field, value in ast.iter_fields(node):
            if isinstance(value, ast.AST):
                setattr(node, field, self.visit(value))
            elif isinstance(value, list) and value and isinstance(value[0], ast.stmt):
                setattr(node, field, self._block(value))
            elif isinstance(value, list):
                setattr(node, field, [self.visit(item) if isinstance(item, ast.AST) else item for item in value])
        return node

    def _test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and not _binds(*node.values[1:]):
            return self._join(
                node, node.op, [_at(part, _call(RUNTIME, "truth", self._test(part))) for part in node.values]
            )
        visited: ast.expr = self.visit(node)
        return visited

    def _join(self, node: ast.expr, op: ast.boolop, values: Sequence[ast.expr]) -> ast.expr:
        if len(values) == 1:
            return values[0]
        rest = _deferred(self._join(node, op, values[1:]))
        return _at(node, _call(RUNTIME, "both" if isinstance(op, ast.And) else "either", values[0], rest))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        rebinds = self._subscripted(node)
        self.generic_visit(node)
        if rebinds:
            node.value = _at(node, _call(RUNTIME, "Subscripted", _deferred(node.value)))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        keep = _binds(*node.values[1:])
        self.generic_visit(node)
        return node if keep else self._join(node, node.op, node.values)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return _at(node, _call(RUNTIME, "negate", self._test(node.operand)))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _binds(node.body, node.orelse):
            return self.generic_visit(node)
        paths = (_deferred(self.visit(path)) for path in (node.body, node.orelse))
        return _at(node, _call(RUNTIME, "choose", self._test(node.test), *paths))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` is `(lambda left, middle: left < middle and middle < c)(a, b)`."""
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot):
            same = _call(RUNTIME, "is_", self.visit(node.left), self.visit(node.comparators[0]))
            return _at(node, same if isinstance(node.ops[0], ast.Is) else ast.UnaryOp(ast.Not(), same))
        if len(node.ops) == 1 or _binds(*node.comparators[1:]):
            return self.generic_visit(node)
        left, middle = f"{RUNTIME}_left", f"{RUNTIME}_middle"
        first = self.visit(_at(node, ast.Compare(_load(left), node.ops[:1], [_load(middle)])))
        rest = self.visit(_at(node, ast.Compare(_load(middle), node.ops[1:], node.comparators[1:])))
        chain = ast.Lambda(_parameters(left, middle), self._join(node, ast.And(), [first, rest]))
        return _at(node, ast.Call(chain, [self.visit(node.left), self.visit(node.comparators[0])], []))

    def visit_Match(self, node: ast.Match) -> ast.Match:
        self.generic_visit(node)
        patterns = _walk(*(case.pattern for case in node.cases))
        if any(isinstance(pattern, ast.MatchSingleton) and pattern.value is not None for pattern in patterns):
            node.subject = _at(node, _call(RUNTIME, "with_identity", node.subject))
        return node

    def visit_Call(self, node: ast.Call) -> ast.Call:
        if isinstance(node.func, ast.Name) and node.func.id == "super" and not node.args and self._parameters:
            node.args = [_load("__class__"), _load(self._parameters[0])]
        self.generic_visit(node)
        node.func = _at(node, _call(RUNTIME, "callee", node.func))
        return node
