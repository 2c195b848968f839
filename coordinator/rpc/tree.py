"""A session's entries as a tree. It is as deep as the session is long, so nothing here recurses."""

from collections.abc import Sequence

from coordinator.rpc.records import Node, Tree
from coordinator.transcript.codec import dumps
from coordinator.transcript.entries import Entry


def build_tree(entries: Sequence[Entry], leaf: str | None) -> Tree:
    nodes: dict[str | None, Node] = {}
    roots: list[Node] = []
    for entry in entries:
        parent = nodes.get(entry["parentId"])
        node = nodes[entry["id"]] = {"entry": entry, "children": []}
        (parent["children"] if parent else roots).append(node)
        if entry["type"] == "label" and (target := nodes.get(str(entry.get("targetId")))):
            target.pop("label", None)
            target.pop("labelTimestamp", None)
            if label := entry.get("label"):
                target.update({"label": label, "labelTimestamp": entry.get("timestamp", "")})
    return {"tree": roots, "leafId": leaf}


def encode_tree(tree: Tree) -> bytes:
    parts = [b'{"leafId":', dumps(tree["leafId"]), b',"tree":[']
    levels = [enumerate(tree["tree"])]
    while levels:
        if step := next(levels[-1], None):
            index, node = step
            fields = dumps({key: value for key, value in node.items() if key != "children"})
            parts += [b"," if index else b"", fields.removesuffix(b"}"), b',"children":[']
            levels.append(enumerate(node["children"]))
        else:
            parts.append(b"]}")
            levels.pop()
    return b"".join(parts)
