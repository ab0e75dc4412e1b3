"""Lets an inner loop write straight to the outer tape that would save its own.

for i:                                  for i:
    inner = np.empty(m)                     for j:
    for j:                      =>              outer[i, j] = x
        inner[j] = x
    outer[i] = inner
"""

from tenfuse.ir.graph import ArrayType, Graph, Node, Value
from tenfuse.ir.indexing import IndexMap
from tenfuse.ops import Empty, Loop, Update, View


def write_through(body: Graph, store: Node) -> None:
    """Removes `store`, which saves a value of `body` on a tape, if that value is a tape itself.

    The store's place must be known from the start of `body`, but for its length.
    """
    (outer, saved), place = store.inputs, store.op
    assert isinstance(place, Update)
    inner, dropped = saved, {store}
    if (head := saved.node) and head.op == View(IndexMap.identity(saved.shape)):
        inner, dropped = head.inputs[0], {store, head}
    loop = inner.node
    if not (loop and isinstance(loop.op, Loop) and loop in body.nodes):
        return
    slot = loop.outputs.index(inner)
    blank = loop.inputs[1 + slot].node
    is_blank = blank and isinstance(blank.op, Empty) and inner.shape[1:] == saved.shape[1:]
    if not (is_blank and saved.shape and _is_only_filled(loop, slot)):
        return
    if not dropped.issuperset(_users(body, inner) + _users(body, saved)):
        return
    _redirect(loop, slot, outer.type, place.index_map)
    loop.inputs = (*loop.inputs[: 1 + slot], outer, *loop.inputs[2 + slot :])
    inner.name = outer.name
    body.nodes = [node for node in body.nodes if node not in dropped]
    body.results = [inner if value is store.outputs[0] else value for value in body.results]


def _users(region: Graph, value: Value) -> list[Node | Graph]:
    """The nodes and regions that use `value`, once for each use."""
    regions = [region, *(inner for node in region.walk() for inner in node.regions)]
    return [
        *(node for node in region.walk() for each in node.inputs if each is value),
        *(graph for graph in regions for each in graph.results if each is value),
    ]


def _is_only_filled(loop: Node, slot: int) -> bool:
    """Whether one store, perhaps in further loops, is all that uses the state in `slot`."""
    (body,) = loop.regions
    first, last = body.parameters[slot], body.results[1 + slot]
    if not (node := last.node) or _users(body, first) != [node] or _users(body, last) != [body]:
        return False
    if isinstance(node.op, Loop):
        slot = node.outputs.index(last)
        return node.inputs[1 + slot] is first and _is_only_filled(node, slot)
    return isinstance(node.op, Update) and node.inputs[0] is first


def _redirect(loop: Node, slot: int, type_: ArrayType, place: IndexMap) -> None:
    (body,) = loop.regions
    last = body.results[1 + slot]
    assert last.node
    if isinstance(last.node.op, Update):
        last.node.op = Update(place.then(last.node.op.index_map))
    else:
        _redirect(last.node, last.node.outputs.index(last), type_, place)
    body.parameters[slot].type = last.type = loop.outputs[slot].type = type_
