"""A valid value for any of capture's generated flags."""


def sample_words(flag):
    schema = flag.schema
    if schema["type"] in ("object", "boolean"):
        return [flag.name]
    if schema["type"] == "integer":
        return [flag.name, "1"]
    return [flag.name, "7" if flag.is_duration else schema.get("enum", ["word"])[-1]]
