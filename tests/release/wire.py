"""The shape that a type has in JSON, with no name from Python in it. As a program, it prints that of some types."""

import json
import pkgutil
import sys

from msgspec import inspect

_SCALARS = {inspect.IntType: "number", inspect.FloatType: "number", inspect.StrType: "text", inspect.BoolType: "bool"}


def shape(kind):
    """Each path that a value can have, and whether its object needs it: `<Hello>.version`, `.ranks[]:number`."""
    return dict(_paths(inspect.type_info(kind), "", ()))


def _paths(info, path, parents):
    match info:
        case inspect.Metadata():
            yield from _paths(info.type, path, parents)
        case inspect.UnionType():
            for member in info.types:
                yield from _paths(member, path, parents)
        case inspect.StructType() | inspect.NamedTupleType() | inspect.DataclassType():
            if info.cls not in parents:
                yield from _fields(info, path, (*parents, info.cls))
        case inspect.CollectionType():
            yield from _paths(info.item_type, f"{path}[]", parents)
        case inspect.TupleType():
            for index, item in enumerate(info.item_types):
                yield f"{path}.{index}", True
                yield from _paths(item, f"{path}.{index}", parents)
        case inspect.DictType():
            yield from _paths(info.value_type, f"{path}{{}}", parents)
        case inspect.EnumType():
            yield f"{path}:text", False
            yield from ((f"{path}={member.value}", False) for member in info.cls)
        case _:
            yield f"{path}:{_SCALARS.get(type(info), type(info).__name__)}", False


def _fields(info, path, parents):
    if tag := getattr(info, "tag", None):
        path += f"<{info.tag_field}={tag}>"
    yield f"{path}:object", False
    is_a_row = isinstance(info, inspect.NamedTupleType) or getattr(info, "array_like", False)
    for index, field in enumerate(info.fields):
        own = f"{path}.{index if is_a_row else field.encode_name}"
        yield own, field.required
        yield from _paths(field.type, own, parents)


def breaks(old, new):
    """The paths that are lost or have changed, and the new fields that an old writer would have to send."""
    changed = [path for path, is_required in old.items() if new.get(path) != is_required]
    demanded = [path for path in new.keys() - old.keys() if new[path] and f"{path.rpartition('.')[0]}:object" in old]
    return sorted(changed + demanded)


if __name__ == "__main__":
    print(json.dumps({name: shape(pkgutil.resolve_name(place)) for name, place in json.load(sys.stdin).items()}))
