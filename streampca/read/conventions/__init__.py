"""What the files of each field keep where: the data among other arrays, and their labels."""

from dataclasses import replace

from streampca.data import matching
from streampca.data.axes import Axes
from streampca.data.labels import Label
from streampca.errors import InputError
from streampca.read.conventions import cf
from streampca.read.conventions.anndata import AnnData
from streampca.read.conventions.convention import Convention
from streampca.read.conventions.genotypes import Plink, VcfZarr
from streampca.read.conventions.hyperspy import HyperSpy
from streampca.read.conventions.images import Frames, Raster
from streampca.read.conventions.loom import Loom
from streampca.read.conventions.matlab import Matlab
from streampca.read.conventions.stored_labels import stored_label
from streampca.read.conventions.tenx import TenX
from streampca.read.formats.container import Container, Node, joined_path

CONVENTIONS: tuple[type[Convention], ...] = (
    Plink,
    VcfZarr,
    Frames,
    Raster,
    cf.Cf,
    HyperSpy,
    Matlab,
    AnnData,
    TenX,
    Loom,
    Convention,
)
"""An array follows the first that applies."""

_LISTED = 12


def followed_by(container: Container, node: Node) -> Convention:
    return next(found for kind in CONVENTIONS if (found := kind(container, node)).applies())


def labels(data: Convention, axes: Axes, while_open: bool = False) -> dict[str, Label]:
    """The labels that lie along these axes of the data, and along no others."""
    sizes, found = dict(zip(axes.dims or (), axes.shape, strict=False)), {}
    for name, (path, dims) in data.label_paths(tuple(sizes)).items():
        label = found[name] = stored_label(data.container, path, dims, while_open)
        if label.shape != (shape := tuple(sizes[dim] for dim in dims)):
            raise InputError(
                f"{data.container} is inconsistent: the labels {name} have the shape "
                f"{label.shape}, where {data.node.name} needs {shape}"
            )
        if title := data.title(name):
            found[name] = replace(label, attrs={**label.attrs, "long_name": title})
    return {**found, **data.computed_labels(tuple(sizes))}


def labelled(data: Convention, axes: Axes) -> Axes:
    """Some axes of the data, with their labels in memory."""
    found = labels(data, axes, while_open=True)
    axes = replace(axes, coords={name: label.loaded() for name, label in found.items()})
    if axes.dims and axes.index_in(found):
        return matching.with_ids(axes, data.table(axes.dims[0]))
    return axes


def matrices(container: Container, group: str = "") -> list[Node]:
    """Every array in a group, with a sparse matrix or a table of numbers as one."""
    found: list[Node] = []
    groups: tuple[str, ...] = ()
    for node in container.walk(group):
        if node.name.startswith(groups):
            continue
        if node.shape is not None or node.is_broken:
            found.append(node)
        elif shape := (convention := followed_by(container, node)).shape():
            data = container.find([*convention.columns(), joined_path(node.name, "data")][0])
            found.append(replace(node, shape=shape, dtype=data.dtype if data else None))
            groups += (f"{node.name}/",)
    return found


def find_data(container: Container, name: str | None, group: str = "") -> Node:
    """The named array of a group, or else the only one that could be meant."""
    if name is not None:
        node = container.find(joined_path("" if name[:1] == "/" else group, name.strip("/")))
        if node and is_matrix(container, node):
            return node
        listing = _listing(_candidates(container, group))
        raise InputError(f"{container} has no array {name!r}; {_choose(container)}: {listing}")

    for kind in CONVENTIONS:
        if node := kind.main_array(container, group):
            return node
    candidates = _candidates(container, group)
    if len(candidates) == 1 and (node := container.node(candidates[0].name)):
        return node
    if not candidates:
        raise InputError(f"{container} holds no array")
    raise InputError(
        f"{container} holds several arrays; {_choose(container)}: {_listing(candidates)}"
    )


def is_matrix(container: Container, node: Node) -> bool:
    return node.shape is not None or followed_by(container, node).shape() is not None


def _choose(container: Container) -> str:
    return f"choose with {'--dataset' if container.location else 'dataset='} from"


def _candidates(container: Container, group: str) -> list[Node]:
    nodes = matrices(container, group)
    helpers = cf.referred_to([*nodes, container.node(group) or Node("")])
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
