"""Reads `tiles.csv`, as programs and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from difflib import get_close_matches

from pydantic import ValidationError

from tilescore.datasets.metadata import TileMetadata
from tilescore.datasets.names import tile_id
from tilescore.errors import InvalidLayout, TooLarge

MAX_TABLE_BYTES = 2**26
_COLUMNS = ("id", "scene", "pixel_size", "sun_azimuth", "sun_incidence")
_TITLE_ROWS = 20
_NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_SCENE = re.compile(r"scene[\s_-]*(s|id|name)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")


def read_table(data: bytes) -> dict[str, TileMetadata]:
    """Each tile's metadata, by id. Columns without a meaning of their own become tags."""
    if len(data) > MAX_TABLE_BYTES:
        raise TooLarge(f"tiles.csv is over {MAX_TABLE_BYTES >> 20} MiB. Remove unused columns.")
    try:
        text = unicodedata.normalize("NFC", data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InvalidLayout('tiles.csv is not UTF-8 text. Save it as "CSV UTF-8".')
    delimiter = _delimiter(text)
    rows = _rows(text, delimiter)
    columns = _columns(next(cells for _, cells in rows if _is_header(cells)))
    table: dict[str, TileMetadata] = {}
    spellings: dict[str, str] = {}
    for line, cells in rows:
        try:
            row = _named(columns, cells)
            if (name := tile_id(row.pop("id"))) in table:
                raise ValueError(f"tile {name} has a row already. Keep one of them")
            table[name] = _metadata(row, decimal_commas=delimiter != ",")
            scene = table[name].scene
            if scene and (other := spellings.setdefault(scene.casefold(), scene)) != scene:
                raise ValueError(f"the scene {scene} is {other} above. Spell it one way")
        except ValueError as error:
            raise InvalidLayout(f"tiles.csv, line {line}: {error}.") from None
    return table


def _rows(text: str, delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with their line numbers."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InvalidLayout(
            f"tiles.csv, line {reader.line_num}: {error}. Check its quotation marks."
        ) from None


def _delimiter(text: str) -> str:
    """The separator that splits an `id` heading from the others."""
    top = "\n".join(text[: 2**16].splitlines()[:_TITLE_ROWS])
    for delimiter in ",;\t|":
        if any(_is_header(cells) for _, cells in _rows(top, delimiter, strict=False)):
            return delimiter
    raise InvalidLayout(
        f"tiles.csv has no `id` column. Start it with a row of headings: {', '.join(_COLUMNS)} "
        "and any tags, of which only id is required."
    )


def _is_header(cells: list[str]) -> bool:
    return any(cell.lower() == "id" for cell in cells)


def _columns(headings: list[str]) -> list[str]:
    columns = []
    for heading in headings:
        plain = re.sub(r"\s*[(\[](m|deg|degrees|°)[)\]]$", "", heading.lower())
        plain = re.sub(r"[\s-]+", "_", plain)
        if plain not in _COLUMNS and (near := get_close_matches(plain, _COLUMNS[2:], 1, 0.8)):
            raise InvalidLayout(
                f"tiles.csv has a column {heading!r}. Name it {near[0]} if that is what it holds, "
                "in metres or degrees, or give it a more distinct name to keep it as a tag."
            )
        name = plain if plain in _COLUMNS else heading
        if name and name in columns:
            raise InvalidLayout(f"tiles.csv has two columns named {name}. Keep one of them.")
        columns.append(name)
    # As a tag, it would leave a scene's tiles to count as independent of each other.
    if "scene" not in columns and (near := list(filter(_SCENE.fullmatch, columns))):
        raise InvalidLayout(
            f"tiles.csv has a column {near[0]!r}. Name it scene if that is what it holds, or give "
            "it a more distinct name to keep it as a tag."
        )
    while not columns[-1]:
        columns.pop()
    return columns


def _named(columns: list[str], cells: list[str]) -> dict[str, str]:
    """A row's filled cells, by column."""
    if any(cells[len(columns) :]):
        raise ValueError(
            f"there are {len(cells)} cells under {len(columns)} headings. Name every column, and "
            "put quotation marks around a value that contains the separator"
        )
    row = {name: cell for name, cell in zip(columns, cells, strict=False) if name and cell}
    if "id" not in row:
        raise ValueError("the id is empty. Name the tile, or remove the row")
    return row


def _metadata(row: dict[str, str], decimal_commas: bool) -> TileMetadata:
    size = row.pop("pixel_size", "").strip("[]()")
    # "1,250" and "1 250" may be over a thousand; between commas, "30,20" may be a pair.
    grouped = re.fullmatch(r"[1-9]\d{0,2}([,\s]\d{3})+([.,]\d+)?", size)
    if grouped or (not decimal_commas and re.fullmatch(r"[1-9]\d*,\d+", size)):
        raise ValueError(
            f"pixel_size is {size!r}, which can be read in more than one way. "
            "Use a decimal point and no thousands separator, and write two sizes as `dy x dx`"
        )
    parts = re.split(r",\s+|\s*[x×;]\s*|\s+|(?<=\.\d),|,(?=\d+\.)", size.strip())
    sizes = [_number("pixel_size", part) for part in parts]
    sun = [_number(name, row.pop(name, "")) for name in _COLUMNS[3:]]
    if sun.count(None) == 1:
        raise ValueError("only one of sun_azimuth and sun_incidence is given. Give both or neither")
    fields = {
        "scene": row.pop("scene", None),
        "pixel_size": sizes[0] if len(sizes) == 1 else sizes,
        "sun": None if None in sun else sun,
    }
    try:
        return TileMetadata.model_validate({**fields, "tags": row})
    except ValidationError as error:
        if error.errors()[0]["loc"][0] == "sun":
            raise ValueError(
                f"the sun is at {sun}. Give the incidence from the vertical, 0 to 90 degrees"
            ) from None
        raise ValueError(f"pixel_size is {size!r}. Give metres above 0, or `dy x dx`") from None


def _number(column: str, text: str) -> float | None:
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if text.lower() in _NO_NUMBER:
        return None
    if not _NUMBER.fullmatch(text):
        raise ValueError(
            f"{column} is {text!r}. Write a plain number, without a unit or thousands separator"
        )
    return float(text.replace(",", "."))
