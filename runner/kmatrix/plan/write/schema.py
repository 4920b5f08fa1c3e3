"""The matrix file's JSON Schema, for editors. It checks keys and types; `kmatrix plan` checks the rest."""

from typing import Any

from kmatrix.formats.mitigations import ALL, AUTO
from kmatrix.plan.keys import MatrixFile, VariantTable
from kmatrix.plan.table import MitigationTable, load_table

_ANY_CHOICE = {"type": ["boolean", "string"]}


def json_schema() -> dict[str, Any]:
    schema, row = MatrixFile.model_json_schema(), MitigationTable.model_json_schema()
    tables = schema["$defs"] = schema["$defs"] | row.pop("$defs") | {"MitigationTable": row}
    # A mode in a matrix can be a change to a built-in one.
    del tables["ModeTable"]["required"]
    schema["properties"]["mitigation"]["additionalProperties"] = {"$ref": "#/$defs/MitigationTable"}
    schema["properties"]["axes"]["additionalProperties"]["items"] = _ANY_CHOICE
    tables["VariantTable"]["additionalProperties"] = _ANY_CHOICE
    plain = [True, False, "on", "off"]
    choices = {ALL: {"description": "Every mitigation that has a switch", "enum": plain}}
    for name, known in load_table().items():
        choices[name] = {"description": known.title, "enum": [*plain, AUTO, *known.modes]}
    variant = _only(dict.fromkeys(VariantTable.model_fields, True) | choices)
    axes = _only({name: {"items": choice} for name, choice in choices.items()})
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "required": ["kernels"],
        # Unless the matrix has rows of its own, every mitigation and mode is known.
        "if": {"required": ["mitigation"]},
        "else": {"properties": {"variants": {"additionalProperties": variant}, "axes": axes}},
    }


def _only(properties: dict[str, Any]) -> dict[str, Any]:
    return {"properties": properties, "additionalProperties": False}
