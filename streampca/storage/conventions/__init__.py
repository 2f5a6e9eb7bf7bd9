"""What the files of each field keep where: the data among other arrays, and their labels."""

from dataclasses import replace

from streampca.errors import InputError
from streampca.storage.conventions import cf
from streampca.storage.conventions.anndata import AnnData
from streampca.storage.conventions.convention import Convention, SparseForm
from streampca.storage.conventions.stored_labels import stored_label
from streampca.storage.conventions.tenx import TenX
from streampca.storage.formats.container import Container, Node
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.labels import Label

CONVENTIONS: tuple[type[Convention], ...] = cf.Cf, AnnData, TenX, Convention
"""An array follows the first that applies."""

_LISTED = 12


def followed_by(container: Container, node: Node) -> Convention:
    return next(found for kind in CONVENTIONS if (found := kind(container, node)).applies())


def sparse_form(container: Container, node: Node) -> SparseForm | None:
    return None if node.is_broken else followed_by(container, node).sparse_form()


def labels(data: Convention, axes: Axes, while_open: bool = False) -> dict[str, Label]:
    """Those that lie along some axes of the data alone."""
    sizes, found = dict(zip(axes.dims or (), axes.shape, strict=False)), {}
    for name, (path, dims) in data.label_paths(tuple(sizes)).items():
        label = found[name] = stored_label(data.container, path, dims, while_open)
        if label.shape != (shape := tuple(sizes[dim] for dim in dims)):
            raise InputError(
                f"{data.container.location} is inconsistent: the labels {name} have the shape "
                f"{label.shape}, where {data.node.name} needs {shape}"
            )
    return found


def labelled(data: Convention, axes: Axes) -> Axes:
    """Some axes of the data, with their labels in memory."""
    found = labels(data, axes, while_open=True)
    return replace(axes, coords={name: label.loaded() for name, label in found.items()})


def matrices(container: Container) -> list[Node]:
    """Every array in the file, with a sparse matrix as one."""
    found: list[Node] = []
    groups: tuple[str, ...] = ()
    for node in container.walk():
        if form := sparse_form(container, node):
            data = container.node(f"{node.name}/data")
            found.append(replace(node, shape=form[0], dtype=data.dtype if data else None))
            groups += (f"{node.name}/",)
        elif not node.name.startswith(groups) and (node.shape is not None or node.is_broken):
            found.append(node)
    return found


def find_data(container: Container, name: str | None) -> Node:
    """The named array, or else the only one that could be meant."""
    location = container.location
    if name is not None:
        node = container.node(name.strip("/"))
        if node and (node.shape is not None or sparse_form(container, node)):
            return node
        listing = _listing(_candidates(container))
        raise InputError(f"{location} has no array {name!r}; choose with --dataset from: {listing}")

    for kind in CONVENTIONS:
        if node := kind.main_array(container):
            return node
    candidates = _candidates(container)
    if len(candidates) == 1 and (node := container.node(candidates[0].name)):
        return node
    if not candidates:
        raise InputError(f"{location} holds no array")
    raise InputError(
        f"{location} holds several arrays; choose with --dataset from: {_listing(candidates)}"
    )


def _candidates(container: Container) -> list[Node]:
    nodes = matrices(container)
    helpers = cf.referred_to([*nodes, container.node("") or Node("")])
    data = [n for n in nodes if n.name not in helpers and not n.name.endswith(("_bnds", "_bounds"))]
    tables = [n for n in data if n.shape is None or len(n.shape) > 1]
    return [n for n in tables if n.is_numeric or n.shape is None] or tables or data


def _listing(nodes: list[Node]) -> str:
    entries = [
        f"{node.name or '/'} {'(a broken link)' if node.is_broken else node.shape}"
        for node in nodes[:_LISTED]
    ]
    more = f" and {len(nodes) - _LISTED} more (see `streampca inspect`)" if nodes[_LISTED:] else ""
    return ", ".join(entries) + more
