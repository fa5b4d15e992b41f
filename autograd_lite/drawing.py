"""A picture of a graph."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .core import Node, Tensor, topological_order
from .core.operands import is_blank

if TYPE_CHECKING:
    import graphviz


def draw(tensor: Tensor, names: Any = ()) -> "graphviz.Digraph":
    """The graph behind `tensor` as a `graphviz.Digraph`, which a notebook shows inline.

    A box has the operation, the shape, the value and any `.grad`. `names` maps labels to tensors,
    as `model.named_parameters()` does. To see gradients, draw after `backward(retain_graph=True)`.

    >>> x = ag.tensor(2.0, requires_grad=True)
    >>> "exp" in ag.draw(np.exp(x), {"x": x}).source
    True
    """
    try:
        import graphviz
    except ImportError as error:
        raise ImportError('ag.draw needs graphviz: pip install ".[plot]" in a clone.') from error
    if not isinstance(tensor, Tensor) or tensor._node is None:
        raise ValueError("ag.draw needs a Tensor that requires grad: no other has a graph.")
    order = topological_order([tensor._node])
    if any(node.inputs is None and node.primitive is not None for node in order):
        raise RuntimeError("backward has freed this graph. Use backward(retain_graph=True).")
    labels = {named._node: str(name) for name, named in dict(names).items()}
    keys = {node: f"n{number}" for number, node in enumerate(order)}
    values: dict[Node | None, Any] = {tensor._node: tensor._array}
    style = {"shape": "box", "style": "rounded,filled", "fontname": "Helvetica", "fontsize": "10"}
    graph = graphviz.Digraph(graph_attr={"rankdir": "LR"}, node_attr=style)

    def box(key: str, lines: list[str], colour: str) -> None:
        label = r"\n".join(graphviz.escape(line.replace("&", "&amp;")) for line in lines)
        graph.node(key, graphviz.nohtml(label), fillcolor=colour)

    for node in order:
        for position, (value, parent) in enumerate(zip(node.inputs, node.parents, strict=True)):
            values.setdefault(parent, value)
            source = f"{keys[node]}_{position}" if parent is None else keys[parent]
            if parent is None:
                box(source, _describe(value), "gray95")
            graph.edge(source, keys[node])
    for node in order:
        operation = node.primitive.name if node.primitive else None
        lines = [" = ".join(filter(None, [labels.get(node), operation])) or "leaf"]
        lines += _describe(values.get(node))
        holder = node.holder and node.holder()
        if holder is not None and holder._grad is not None:
            lines.append(f"grad {_summary(holder._grad._array)}")
        box(keys[node], lines, "white" if operation else "lightblue")
    return graph


def _describe(value: Any) -> list[str]:
    if value is None:
        return []
    value = np.asarray(value)
    if is_blank(value):  # the graph has not kept it
        return [f"{value.dtype} {value.shape}"]
    return [f"{value.dtype} {value.shape}", _summary(value)] if value.ndim else [_summary(value)]


def _summary(values: np.ndarray[Any, Any]) -> str:
    if values.size > 4:
        return f"from {values.min():.4g} to {values.max():.4g}"
    text = ", ".join(f"{value:.4g}" for value in values.flat)
    return f"[{text}]" if values.ndim else text
