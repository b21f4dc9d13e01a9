"""Units and special values that GDAL leaves in the labels of PDS3, PDS4, ISIS and ENVI files."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from tilescore.rasters.gdal import Dataset
from tilescore.rasters.nodata import Declarations, valid_range
from tilescore.rasters.units import parse_unit

_NULL = re.compile(r"NULL(_CONSTANT)?|MISSING(_CONSTANT)?")
_SPECIAL = re.compile(
    r"(INVALID|UNKNOWN|NOT_APPLICABLE|ERROR|SATURATED|INFINITY)(_CONSTANT)?|(LOW|HIGH)_\w+_SATURATION"
)
_BITS = re.compile(r"(?i)(2|8|16)#([\da-f]+)#|0x([\da-f]+)")
_LABEL_BYTES = 2**18
_UNIT_KEYS = "UNIT", "UNITS", "SAMPLE_UNIT"
_SCALE_KEYS = "SCALING_FACTOR", "MULTIPLIER", "OFFSET", "BASE"


def declarations(dataset: Dataset) -> Declarations:
    """Those of a dataset's label, if its format has one."""
    match dataset.driver:
        case "PDS":
            return _pds3(dataset)
        case "PDS4":
            return _pds4(dataset)
        case "ISIS3":
            return Declarations(_unit(_keywords(dataset, "json:ISIS3", ("Pixels",))))
        case "ENVI":
            keywords = {key.lower(): text for key, text in dataset.tags(ns="ENVI").items()}
            names = (keywords.get(key, "") for key in ("data_units", "z_units", "data_unit"))
            return Declarations(next(filter(_is_declared, names), ""))
        case "AAIGrid" | "AIG" | "EHdr":
            return Declarations(_arcinfo_unit(dataset))
    return Declarations()


def _pds3(dataset: Dataset) -> Declarations:
    keywords = _keywords(dataset, "json:PDS", ("IMAGE", "QUBE", "SPECTRAL_QUBE"))
    keywords = keywords or _image_lines(Path(dataset.files[0]))
    return replace(_constants(dataset, keywords), unit=_unit(keywords))


def _image_lines(label: Path) -> dict[str, Any]:
    """The keywords of a label that is not UTF-8, which rasterio does not pass on from GDAL."""
    with label.open("rb") as file:
        text = re.sub(r"/\*.*", "", file.read(_LABEL_BYTES).decode("latin-1"))
    image = re.search(r"(?ims)^ *OBJECT *= *IMAGE\s(.*?)^ *END_OBJECT", text)
    lines = re.findall(r"(?m)^ *(?:CORE_)?(\w+) *= *(\S[^<\r\n]*)", image[1] if image else "")
    return {key: value.strip("\"' ") for key, value in lines}


def _pds4(dataset: Dataset) -> Declarations:
    try:
        label = ElementTree.fromstring(dataset.tags(ns="xml:PDS4").get("xml:PDS4", ""))
    except ElementTree.ParseError:
        return Declarations()
    constants = label.iterfind(".//{*}File_Area_Observational/*/{*}Special_Constants/*")
    return _constants(dataset, {e.tag.rpartition("}")[2].upper(): e.text for e in constants})


def _arcinfo_unit(dataset: Dataset) -> str:
    for path in map(Path, dataset.files):
        if path.name.lower().endswith((".prj", "prj.adf")) and path.is_file():
            text = path.read_text(errors="replace")
            if match := re.search(r"(?im)^zunits\s+([a-z].*)", text):
                return match[1]
    return ""


def _keywords(dataset: Dataset, domain: str, objects: tuple[str, ...]) -> dict[str, Any]:
    """The keywords of the first of `objects`, in capitals and without a cube's `CORE_`."""
    # rasterio takes the JSON's first colon for the end of a key.
    label = "".join(":".join(item) for item in dataset.tags(ns=domain).items())
    try:
        described = next(_objects(json.loads(label, strict=False), objects), {})
    except ValueError:
        return {}
    return {key.upper().removeprefix("CORE_"): value for key, value in described.items()}


def _objects(label: Mapping[str, Any], names: tuple[str, ...]) -> Iterator[Mapping[str, Any]]:
    children = {key: value for key, value in label.items() if isinstance(value, dict)}
    yield from (children[name] for name in names if name in children)
    for child in children.values():
        yield from _objects(child, names)


def _unit(keywords: Mapping[str, Any]) -> str:
    """The unit's own keyword, or else the unit after the scale, as in `0.5 <m>`."""
    names = [keywords.get(key) for key in _UNIT_KEYS]
    names += [keywords[key] for key in _SCALE_KEYS if isinstance(keywords.get(key), dict)]
    for name in filter(None, names):
        name = name.get("unit", "") if isinstance(name, dict) else name
        name = ", ".join(dict.fromkeys(map(str, name))) if isinstance(name, list) else str(name)
        if _is_declared(name := re.sub(r"(?i)\s*(/|per )\s*dn", "", name)):
            return name
    return ""


def _is_declared(name: str) -> bool:
    return any(parse_unit(name))


def _constants(dataset: Dataset, keywords: Mapping[str, Any]) -> Declarations:
    special = tuple(
        value
        for key, written in keywords.items()
        if _NULL.fullmatch(key) or _SPECIAL.fullmatch(key)
        for value in _numbers(written, dataset)
    )
    least, most = (
        next(iter(_numbers(keywords.get(key), dataset)), None)
        for key in ("VALID_MINIMUM", "VALID_MAXIMUM")
    )
    dtype = np.dtype(dataset.dtypes[0])
    valid = valid_range((least, most), dtype, dataset.scales[0], dataset.offsets[0])
    nulls = [keywords[key] for key in keywords if _NULL.fullmatch(key)]
    if not nulls and (least != 0 or dataset.driver != "PDS"):
        return Declarations(special=special, valid=valid)
    # Where GDAL finds no null that it can parse, it reports 0 or its type's usual one.
    usual = [dataset.nodata] if dataset.nodata and abs(dataset.nodata) > 1e-30 else []
    nodata = next(iter([*_numbers(nulls, dataset), *usual]), None)
    return Declarations(special=(*special, *usual), valid=valid, nodata=(nodata,) * dataset.count)


def _numbers(written: Any, dataset: Dataset) -> list[float]:
    """None for "N/A". A number in another base is the bits of a stored value."""
    if isinstance(written, dict):
        return _numbers(written.get("value"), dataset)
    if isinstance(written, list):
        return [value for item in written for value in _numbers(item, dataset)]
    text, dtype = str(written).strip("\"' \n"), np.dtype(dataset.dtypes[0])
    try:
        if match := _BITS.fullmatch(text):
            bits = np.array(int(match[2] or match[3], int(match[1] or 16)), f"u{dtype.itemsize}")
            return [bits.view(dtype).item()]
        return [int(text) if re.fullmatch(r"[-+]?\d{1,18}", text) else float(text)]
    except (ValueError, OverflowError):
        return []
