"""Generate the tables of docs/recipes.md from the configuration classes and the default recipe.

python -m docs.make_recipes
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic.fields import FieldInfo

from edgeser.atomic import write_atomically
from edgeser_training.config import Config
from edgeser_training.experiments.model_store import FAMILY_MODULES, import_family
from edgeser_training.experiments.recipe_files import (
    find_recipe_file,
    iterate_values,
    merge_tables,
    read_recipe_file,
)
from edgeser_training.families.handcrafted.classifiers import CLASSIFIERS
from edgeser_training.families.handcrafted.config import _HYPERPARAMETER_BOUNDS
from edgeser_training.optimization.loop_config import LoopConfig

PAGE_PATH = Path(__file__).with_name("recipes.md")
MARKER = "<!-- The rest of this page is generated: python -m docs.make_recipes -->\n"
DEFAULT_RECIPE = "finetune"
_COLUMNS = ("Key", "Type", "Range", "Default", "Meaning")
_TYPE_NAMES = {"boolean": "bool", "integer": "int", "number": "float", "string": "string"}
_BOUND_SIGNS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}

Schema = Mapping[str, Any]


def generate_page() -> str:
    """Return the page's introduction, unchanged, and the current tables."""
    introduction = PAGE_PATH.read_text(encoding="utf-8").partition(MARKER)[0]
    family_classes = {name: import_family(name).CONFIG_CLASS for name in FAMILY_MODULES}
    recipe = merge_tables(*read_recipe_file(find_recipe_file(DEFAULT_RECIPE)))
    families_by_row, families_by_table = defaultdict(list), defaultdict(list)
    for family, config_class in family_classes.items():
        for row in create_rows(config_class, "", recipe):
            families_by_row[row].append(family)
        for key_and_class in iterate_tables(config_class):
            families_by_table[key_and_class].append(family)

    rows_by_families = defaultdict(list)
    for row, families in families_by_row.items():
        rows_by_families[tuple(families)].append(row)
    sections = []
    for families, rows in sorted(rows_by_families.items(), key=lambda item: -len(item[0])):
        names = "every family" if len(families) == len(family_classes) else ", ".join(families)
        sections.append(f"## Top level: {names}\n\n{format_table(_COLUMNS, rows)}")
    sections.append(format_search_section())
    keys = [key for key, _ in families_by_table]
    for key, config_class in sorted(families_by_table, key=lambda table: table[0]):
        families = families_by_table[key, config_class]
        title = f"`{key}`" if keys.count(key) == 1 else f"`{key}`: {', '.join(families)}"
        values = recipe if recipe["family"] in families else {}
        sections.append(format_table_section(title, key, config_class, families, values))
    return "\n".join([introduction + MARKER, *sections])


def iterate_tables(config_class: type[Config], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the class of each table nested in `config_class`."""
    for name, field in config_class.model_fields.items():
        if is_table(field):
            key = prefix + (field.alias or name)
            yield key, field.annotation
            yield from iterate_tables(field.annotation, f"{key}.")


def is_table(field: FieldInfo) -> bool:
    return isinstance(field.annotation, type) and issubclass(field.annotation, Config)


def format_table_section(
    title: str, key: str, config_class: type[Config], families: Sequence[str], recipe: Schema
) -> str:
    heading = f"## {title}\n\nFamilies: {', '.join(families)}."
    if key != "loop" and issubclass(config_class, LoopConfig):
        base_values = LoopConfig().model_dump()
        differences = [
            f"`{name} = {format_value(value)}`"
            for name, value in config_class().model_dump().items()
            if value != base_values[name]
        ]
        exceptions = f", except for {', '.join(differences)}" if differences else ""
        return f"{heading} It has the keys and defaults of [`loop`](#loop){exceptions}.\n"
    return f"{heading}\n\n{format_table(_COLUMNS, create_rows(config_class, f'{key}.', recipe))}"


def create_rows(config_class: type[Config], prefix: str, recipe: Schema) -> list[tuple[str, ...]]:
    """Return the cells of each key that is not a table. `recipe` has values to show as well."""
    schemas = config_class.model_json_schema()["properties"]
    recipe_values = dict(iterate_values(recipe))
    rows = []
    for name, field in config_class.model_fields.items():
        if is_table(field):
            continue
        key, schema = prefix + (field.alias or name), schemas[field.alias or name]
        if not field.description:
            raise ValueError(f"{config_class.__name__}.{name} has no attribute docstring")
        if field.is_required():
            default = "required"
        else:
            default = "unset" if field.default is None else f"`{format_value(field.default)}`"
        if recipe_values.get(key, field.default) != field.default:
            default += f"; `{format_value(recipe_values[key])}` in `{DEFAULT_RECIPE}`"
        description = " ".join(field.description.split())
        rows.append((f"`{key}`", *describe_schema(schema), default, description))
    return rows


def describe_schema(schema: Schema) -> tuple[str, str]:
    """Return the type and the range of a JSON schema. A container has the range of its items."""
    schema = schema.get("anyOf", [schema])[0]
    if schema["type"] == "array":
        item_type, item_range = describe_schema(schema.get("items") or schema["prefixItems"][0])
        count = f"{len(schema['prefixItems'])} " if "prefixItems" in schema else ""
        return f"list of {count}{item_type}s", item_range
    if schema["type"] == "object":
        item_type, item_range = describe_schema(schema["additionalProperties"])
        return "table of lists" if "list" in item_type else f"table of {item_type}s", item_range
    if "enum" in schema:
        return "string", ", ".join(f"`{value}`" for value in schema["enum"])
    if "minimum" in schema and "maximum" in schema:
        return _TYPE_NAMES[schema["type"]], format_interval(schema["minimum"], schema["maximum"])
    bounds = [
        f"{sign} {format_number(schema[name])}"
        for name, sign in _BOUND_SIGNS.items()
        if name in schema
    ]
    return _TYPE_NAMES[schema["type"]], ", ".join(bounds)


def format_search_section() -> str:
    rows = [
        (
            f"`{classifier_name}`",
            f"`search.{name}`",
            format_interval(*_HYPERPARAMETER_BOUNDS[name]),
            f"`{format_value(values)}`",
        )
        for classifier_name, classifier in CLASSIFIERS.items()
        for name, values in classifier.DEFAULT_GRID.items()
    ]
    table = format_table(("Classifier", "Key", "Range", "Default"), rows)
    return f"## `search`\n\nFamilies: handcrafted. Every combination of values is tried.\n\n{table}"


def format_value(value: object) -> str:
    """Return a scalar, a list or an empty table as TOML."""
    return json.dumps(value, default=str)


def format_number(number: float) -> str:
    return f"{int(number):,}" if number == int(number) else f"{number:g}"


def format_interval(minimum: float, maximum: float) -> str:
    return f"{format_number(minimum)} to {format_number(maximum)}"


def format_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (columns, ["---"] * len(columns), *rows))


if __name__ == "__main__":
    page = generate_page()
    with write_atomically(PAGE_PATH) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
