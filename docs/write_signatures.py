"""Write signatures.md: the parameters of each function and class that reference.md lists."""

import importlib
import inspect
import re
from pathlib import Path

DIRECTORY = Path(__file__).parent
HEADER = """# Signatures

The parameters and defaults of the functions and classes in [the reference](reference.md).
Result types are omitted, and so are operations that take only their operands or NumPy's arguments.
`python docs/write_signatures.py` writes this page.
"""
UNINFORMATIVE = re.compile(r"\*(args|others|inputs, \*\*params)|<factory>")


def format_signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([x.replace(annotation=x.empty) for x in parameters])
    # A default that is a function or a class is shown by its name.
    return name + re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", str(plain))


def is_user_callable(value):
    is_result = inspect.isclass(value) and issubclass(value, BaseException | dict)
    return callable(value) and value.__module__.startswith("minigrad") and not is_result


def format_page():
    parts = re.split(r"(?m)^## `(.*)`$", (DIRECTORY / "reference.md").read_text("utf-8"))
    sections = [HEADER]
    for module_name, text in zip(parts[1::2], parts[2::2]):
        module = importlib.import_module(module_name)
        values = {name: getattr(module, name, None) for name in re.findall(r"`(\w+)[`(]", text)}
        if trainer := values.get("Trainer"):
            methods = inspect.getmembers(trainer, inspect.isfunction)
            values |= {f"Trainer.{name}": x for name, x in methods if not name.startswith("_")}
        lines = [format_signature(name, x) for name, x in values.items() if is_user_callable(x)]
        lines = sorted((x for x in lines if not UNINFORMATIVE.search(x)), key=str.lower)
        sections.append("\n".join([f"## `{module_name}`\n\n```text", *lines, "```\n"]))
    return "\n".join(sections)


if __name__ == "__main__":
    (DIRECTORY / "signatures.md").write_text(format_page(), "utf-8")
