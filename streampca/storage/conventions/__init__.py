"""What the files of each field keep where: the data among other arrays, and their labels."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streampca.errors import InputError
from streampca.storage.conventions import cf
from streampca.storage.formats.container import Container, Node
from streampca.storage.matrix.axes import Axes, Coordinate
from streampca.types import COLUMNS, ROWS

_CF_REFERENCES = (
    "bounds",
    "climatology",
    "coordinates",
    "cell_measures",
    "grid_mapping",
    "ancillary_variables",
    "formula_terms",
)
# xarray marks booleans and durations with `dtype`.
_KEPT_ATTRIBUTES = "units", "calendar", "standard_name", "long_name", "axis", "positive", "dtype"
_TIME_DIMS = "time", "valid_time", "time_counter"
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
    if node.shape is not None or node.is_broken:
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
    entries = [
        f"{node.name or '/'} {'(a broken link)' if node.is_broken else node.shape}"
        for node in nodes[:_LISTED]
    ]
    more = f" and {len(nodes) - _LISTED} more (see `streampca inspect`)" if nodes[_LISTED:] else ""
    return ", ".join(entries) + more


def annotation_tables(container: Container, data: Node) -> dict[str, str]:
    """For an array in AnnData, the table that describes each of its dimensions."""
    var = "raw/var" if data.name.startswith("raw/") else "var"
    tables = {
        "X": {"obs": "obs", "var": var},
        "layers": {"obs": "obs", "var": var},
        "obsm": {"obs": "obs"},
        "var": {"var": var},
    }.get(data.name.removeprefix("raw/").partition("/")[0], {})
    return tables if tables and is_anndata(container) else {}


def dimensions(container: Container, data: Node) -> tuple[str, ...] | None:
    if data.dims is not None:
        return data.dims
    tables = annotation_tables(container, data)
    dims = ("var",) if [*tables] == ["var"] else CELL_DIMS
    is_known = tables or is_10x(container, data)
    return dims if is_known and len(data.shape or dims) == len(dims) else None


def labelled(container: Container, data: Node, axes: Axes) -> Axes:
    """Some axes of `data`, with the coordinates that lie along them alone."""
    sizes = dict(zip(axes.dims or (), axes.shape, strict=False))
    if not sizes:
        return axes
    if data.dims is None:
        paths = _name_arrays(container, data)
        found = {d: Coordinate((d,), container.values(paths[d])) for d in sizes if d in paths}
    else:
        found = _cf_coordinates(container, data, tuple(sizes))
    for name, coord in found.items():
        if coord.values.shape != (shape := tuple(sizes[dim] for dim in coord.dims)):
            raise InputError(
                f"{container.location} is inconsistent: the labels {name} have the shape "
                f"{coord.values.shape}, where {data.name} needs {shape}"
            )
    return replace(axes, coords=found)


def is_logarithmic(container: Container, data: Node) -> bool:
    """Whether scanpy has left its mark of `pp.log1p`."""
    return data.name == "X" and container.node("uns/log1p") is not None


def other_assays_notice(container: Container, data: Node) -> tuple[str, ...]:
    """Cell Ranger counts antibodies and guides with the genes; scanpy reads only the genes."""
    name = f"{data.name}/features/feature_type"
    if not is_10x(container, data) or not container.node(name):
        return ()
    kinds = container.values(name)
    others = kinds[kinds != "Gene Expression"]
    if len(others) in (0, len(kinds)):
        return ()
    return (
        f"{len(others):,} of {len(kinds):,} features of {container.location} are not genes but "
        f"{', '.join(dict.fromkeys(others))}; they count in totals, and in the PCA unless "
        "--features leaves them out",
    )


def time_axis_notice(features: Axes, label: str) -> tuple[str, ...]:
    """For an array whose first axis became the samples by default."""
    return tuple(
        f"{dim} is among the features of {label}, as it is not the first axis; to make it the "
        f"samples, use --sample-axes {dim}"
        for dim, length in zip(features.dims or (), features.shape, strict=False)
        if dim.lower() in _TIME_DIMS and length > 1
    )


def kept_attributes(attrs: Mapping[str, Any]) -> dict[str, str]:
    """Those of a coordinate that travel with it."""
    return {key: str(attrs[key]) for key in _KEPT_ATTRIBUTES if key in attrs}


def _cf_coordinates(
    container: Container, data: Node, dims: tuple[str, ...]
) -> dict[str, Coordinate]:
    found = {}
    for name in [*dims, *str(data.attrs.get("coordinates", "")).split()]:
        node = container.node(data.neighbour(name)) or container.node(name)
        if not node or not node.value_dims or not set(node.value_dims) <= set(dims):
            continue
        if str(node.attrs.get("NAME", "")).startswith("This is a netCDF dimension"):
            continue  # a placeholder of zeros
        values = cf.decoded(container.values(node.name), node)
        attrs = kept_attributes(node.attrs)
        found[name.rpartition("/")[2]] = Coordinate(node.value_dims, values, attrs)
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
