"""What a cell of a CSV file must look like, for a spreadsheet to show it as it is."""

FORMULA_STARTS = "=", "+", "-", "@", "\t", "\r"


def as_cell(value: object) -> str:
    """Text that would run as a formula gets an apostrophe first. A gap is empty."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(FORMULA_STARTS) else value
    return "" if value is None or value != value else str(value)
