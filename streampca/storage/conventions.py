"""What the files of each field keep where: the data among other arrays, and their labels."""

from dataclasses import replace

from streampca.errors import InputError
from streampca.storage import cf
from streampca.storage.axes import Coordinate
from streampca.storage.container import Container, Node
from streampca.types import COLUMNS, ROWS

_CF_REFERENCES = "bounds", "climatology", "coordinates", "cell_measures", "grid_mapping"
_KEPT_ATTRIBUTES = "units", "calendar", "standard_name", "long_name", "axis", "positive"
_LISTED = 12
CELL_DIMS = "obs", "var"


def is_anndata(container: Container) -> bool:
    return all(container.node(name) for name in ("obs", "var"))


def is_10x(container: Container, matrix: Node) -> bool:
    return matrix.shape is None and all(
        container.node(f"{matrix.name}/{part}") for part in ("barcodes", "indptr", "shape")
    )


def sparse_form(container: Container, node: Node) -> tuple[tuple[int, int], int] | None:
    """The shape and major axis of a group that holds a sparse matrix, with cells as rows."""
    if node.shape is not None:
        return None
    if kind := node.attrs.get("encoding-type") or node.attrs.get("h5sparse_format"):
        if kind[:3] not in ("csr", "csc"):
            return None
        rows, columns = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
        return (int(rows), int(columns)), ROWS if kind.startswith("csr") else COLUMNS
    if node.name and is_10x(container, node):
        genes, cells = container.values(f"{node.name}/shape")
        return (int(cells), int(genes)), ROWS
    return None


def matrices(container: Container) -> list[Node]:
    """Every array in the file, with a sparse matrix as one."""
    found: list[Node] = []
    groups: tuple[str, ...] = ()
    for node in container.walk():
        if form := sparse_form(container, node):
            data = container.node(f"{node.name}/data")
            found.append(replace(node, shape=form[0], dtype=data and data.dtype))
            groups += (f"{node.name}/",)
        elif (node.shape is not None or node.attrs.get("broken link")) and not node.name.startswith(
            groups
        ):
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

    if (node := container.node("X")) and is_anndata(container):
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
    helpers = {
        node.neighbour(name)
        for node in [*nodes, container.node("") or Node("")]
        for key in _CF_REFERENCES
        for name in str(node.attrs.get(key, "")).split()
    }
    data = [n for n in nodes if n.name not in helpers and not n.name.endswith(("_bnds", "_bounds"))]
    tables = [n for n in data if n.shape is None or len(n.shape) > 1]
    return [n for n in tables if n.is_numeric or n.shape is None] or tables or data


def _listing(nodes: list[Node]) -> str:
    entries = [f"{node.name or '/'} {node.shape or '(a broken link)'}" for node in nodes[:_LISTED]]
    more = f" and {len(nodes) - _LISTED} more (see `streampca inspect`)" if nodes[_LISTED:] else ""
    return ", ".join(entries) + more


def annotation_tables(container: Container, data: Node) -> dict[str, str]:
    """For a matrix of cells, the AnnData table that describes each dimension."""
    if not data.name.startswith(("X", "raw/X", "layers/", "obsm/")) or not is_anndata(container):
        return {}
    if data.name.startswith("obsm/"):
        return {"obs": "obs"}
    return {"obs": "obs", "var": "raw/var" if data.name == "raw/X" else "var"}


def dimensions(container: Container, data: Node) -> tuple[str, ...] | None:
    if data.dims is None and (is_10x(container, data) or annotation_tables(container, data)):
        return CELL_DIMS if len(data.shape or CELL_DIMS) == 2 else None
    return data.dims


def coordinates(container: Container, data: Node, dims: tuple[str, ...]) -> dict[str, Coordinate]:
    """The coordinates of `data` that lie along `dims` alone."""
    if data.dims is None:
        paths = _name_arrays(container, data)
        return {d: Coordinate((d,), container.values(paths[d])) for d in dims if d in paths}
    found = {}
    for name in [*dims, *str(data.attrs.get("coordinates", "")).split()]:
        node = container.node(data.neighbour(name)) or container.node(name)
        if not node or not node.dims or not set(node.dims) <= set(dims):
            continue
        if str(node.attrs.get("NAME", "")).startswith("This is a netCDF dimension"):
            continue  # a placeholder of zeros
        attrs = {key: str(node.attrs[key]) for key in _KEPT_ATTRIBUTES if key in node.attrs}
        found[name] = Coordinate(node.dims, cf.decoded(container.values(node.name), node), attrs)
    return found


def _name_arrays(container: Container, data: Node) -> dict[str, str]:
    if is_10x(container, data):
        genes = "features/name" if container.node(f"{data.name}/features") else "gene_names"
        return {"obs": f"{data.name}/barcodes", "var": f"{data.name}/{genes}"}
    paths = {}
    for dim, name in annotation_tables(container, data).items():
        if table := container.node(name):
            fields = table.dtype.names if table.dtype else None  # a record array, in old files
            paths[dim] = f"{name}/{fields[0] if fields else table.attrs.get('_index', '_index')}"
    return paths
