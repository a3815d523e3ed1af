"""Rewrites that need to know how a node is used. They change nodes in place."""

from collections import Counter
from collections.abc import Sequence

from pipeline.compiler.graph.compute import elementwise, operand, product, reduce
from pipeline.compiler.graph.nodes import Node, View, along, in_order
from pipeline.compiler.graph.views import broadcast

_STEP_FUNCTIONS = frozenset({"floor", "ceil", "trunc", "round", "fmod", "eq", "ne"})
_KEEP_NON_FINITE = frozenset({"add", "sub", "mul", "neg", "copy", "patchwork"})
_DEEPEST_TERM = 12
# Logarithms of numbers that are too near 1 for a product of a few to overflow: such a sum of logarithms
# takes one logarithm for each product. Each with what it adds to its argument.
_MODERATE_LOGS = {"log_moderate": 0, "log1p_moderate": 1}


def simplify(roots: Sequence[View]) -> None:
    nodes = in_order(roots)
    _divide_once(nodes)
    _draw_only_used_rows(nodes, roots)
    _factor_sums(in_order(roots))


def _divide_once(nodes: list[Node]) -> None:
    """x / s is x * (1 / s) where one s serves many x, unless the last bit could move a step function."""
    exact: set[Node] = set()
    for node in reversed(nodes):
        if node in exact or (node.op in _STEP_FUNCTIONS and len(set(node.args)) == len(node.args)):
            exact.update(view.node for view in node.operands())
    divisions = [
        node for node in nodes if node.op == "div" and node not in exact and node.args[0].number != 1
    ]
    uses = Counter(node.args[1] for node in divisions)
    for node in divisions:
        numerator, divisor = node.args
        number = divisor.number
        if number is not None:
            if 1e-300 < abs(number) < 1e300:
                node.op, node.args = "mul", (numerator, node.graph.literal(1 / number, node.shape))
        elif uses[divisor] > 1 if not node.shape else not all(map(any, divisor.steps)):
            node.op, node.args = "mul", (numerator, elementwise("div", node.graph.literal(1), divisor))


def _draw_only_used_rows(nodes: list[Node], roots: Sequence[View]) -> None:
    """A minibatch is the start of a permutation, and must cost the same however many rows there are."""
    used = {node: 2 for node in nodes if node.op == "call" and node.detail[0] == "permutation" and node.shape}
    for view in [*roots, *(view for node in nodes for view in node.operands())] if used else ():
        if view.node in used:
            reach = sum(
                (size - 1) * max(step[0], 0) for size, step in zip(view.shape, view.steps, strict=True)
            )
            used[view.node] = max(used[view.node], view.origin[0] + reach + 1)
    for node, count in used.items():
        routine, (_, rows), stream = node.detail
        node.shape, node.detail = (count,), (routine, (count, rows), stream)


def _factor_sums(nodes: list[Node]) -> None:
    """sum(c * x + d) is c * sum(x) + n * d, which takes a density's scales and constants out of its row loop.

    With an infinite c, one form can give NaN where the other gives an infinity. So this is done only to sums
    that go on through arithmetic alone, where both stay non-finite.
    """
    uses: Counter[Node] = Counter()
    bounded: set[Node] = set()  # may pass through something that makes an infinity finite
    for node in reversed(nodes):
        operands = [view.node for view in node.operands()]
        uses.update(operands)
        linear = node.op in _KEEP_NON_FINITE or (node.op in ("reduce", "scatter") and _adds(node))
        if node in bounded or not (linear or node.op == "div"):
            bounded.update(operands)
        elif node.op == "div":
            bounded.add(operands[1])
    for node in nodes:
        if node.op == "reduce" and node.detail == "add" and node not in bounded:
            factored = _Sum(len(node.shape), uses).of(node.args, _DEEPEST_TERM)
            if factored.node is not node:
                node.op, node.args, node.detail = "copy", (factored,), None


def _adds(node: Node) -> bool:
    return node.detail == "add" if node.op == "reduce" else node.detail[0] in ("add", "fill")


class _Sum:
    def __init__(self, kept: int, uses: Counter[Node]) -> None:
        self.kept, self.uses = kept, uses

    def of(self, factors: Sequence[View], depth: int) -> View:
        """The sum of a product, over all but the kept axes."""
        outside: list[View] = []
        inside = [core for factor in factors if (core := self._pull(factor, outside, depth))]
        graph, shape = factors[0].node.graph, factors[0].shape
        if (
            len(inside) == 1
            and depth
            and inside[0].node.op in ("add", "sub")
            and self.uses[inside[0].node] == 1
        ):
            terms = [self.of([operand(inside[0], side)], depth - 1) for side in (0, 1)]
            total = elementwise(inside[0].node.op, *terms)
        elif len(inside) == 1 and inside[0].node.op in _MODERATE_LOGS and self._is_own_loop(inside[0]):
            shift = graph.literal(_MODERATE_LOGS[inside[0].node.op])
            total = graph.node("reduce", (), (elementwise("add", operand(inside[0], 0), shift),), "add_logs")
        else:
            total = reduce("add", inside or [graph.literal(1, shape)], self.kept)
        scales = [along(scale, range(self.kept)) for scale in outside]
        return product([product(scales), total]) if scales else total

    def _is_own_loop(self, view: View) -> bool:
        return not self.kept and self.uses[view.node] == 1 and view == view.node.whole()

    def _pull(self, view: View, outside: list[View], depth: int) -> View | None:
        """Moves the factors that are the same in every term to `outside`, and gives what is left."""
        if not any(view.varies(axis) for axis in range(self.kept, len(view.shape))):
            outside.append(view)
            return None
        if not depth or view.node.op not in ("neg", "mul"):
            return view
        if view.node.op == "neg":
            outside.append(view.node.graph.literal(-1, view.shape))
            return self._pull(operand(view, 0), outside, depth - 1)
        pulled: list[View] = []
        cores = [core for side in (0, 1) if (core := self._pull(operand(view, side), pulled, depth - 1))]
        # A product that varies over fewer axes than the sum, or that is needed anyway, is best left whole.
        if not pulled or (len(cores) == 2 and self.uses[view.node] > 1):
            return view
        outside += pulled
        return broadcast(product(cores), view.shape) if cores else None
