"""Write docs/api.md from the docstrings: `python docs/make_api.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jbias

PAGE = Path(__file__).with_name("api.md")


def markdown(docstring: str) -> str:
    """Turn sections such as "Args:" into lists, and examples into code."""

    def paragraph(text: str) -> str:
        head, _, body = text.partition("\n")
        if head.lstrip().startswith(">>>") or head.startswith("    "):
            return f"```{'pycon' if '>>>' in head else 'text'}\n{textwrap.dedent(text)}\n```"
        if re.fullmatch(r"\w+:", head):
            items = re.split(r"\n(?=\S)", textwrap.dedent(body))
            named = (re.sub(r"^([\w*, ]+):", r"`\1`:", " ".join(item.split())) for item in items)
            return "\n".join([f"**{head[:-1]}**\n", *(f"- {item}" for item in named)])
        return text

    return "\n\n".join(map(paragraph, docstring.split("\n\n")))


def entry(name: str, node: Any, level: int) -> Iterator[str]:
    """Describe a definition from its source, which reads the same under every version of Python and JAX."""
    yield f"{'#' * level} `{name}`"
    if isinstance(node, ast.FunctionDef) and "property" not in "".join(map(ast.unparse, node.decorator_list)):
        for argument in ast.walk(node.args):
            if isinstance(argument, ast.arg):
                argument.annotation = None
        call = f"{node.name}({re.sub(r'^(self|cls)(, )?', '', ast.unparse(node.args))})"
        yield "```text\n" + textwrap.fill(call, 110, subsequent_indent="    ") + "\n```"
    yield markdown(ast.get_docstring(node) or "")
    for member in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(member, ast.FunctionDef) and not member.name.startswith("_") and ast.get_docstring(member):
            yield from entry(f"{node.name}.{member.name}", member, 4)


def section(module: Any, seen: set[Any]) -> Iterator[str]:
    yield f"## `{module.__name__}`"
    names = getattr(module, "__all__", None) or [name for name in dir(module) if not name.startswith("_")]
    members = {name: inspect.unwrap(getattr(module, name)) for name in sorted(names, key=str.lower)}
    for name, member in members.items():
        if inspect.isfunction(member) or inspect.isclass(member):
            result = inspect.unwrap(member).__annotations__.get("return")  # results are described after their function
            for label, thing in ((name, member), (getattr(result, "__name__", ""), result)):
                if getattr(thing, "__module__", "").startswith("jbias") and thing not in seen:
                    seen.add(thing)
                    yield from entry(label, ast.parse(inspect.getsource(thing)).body[0], 3)
    for member in filter(inspect.ismodule, members.values()):
        yield from section(member, seen)


def page() -> str:
    title = "# API reference\n\nThis page is written from the docstrings by `python docs/make_api.py`."
    return "\n\n".join(filter(None, [title, *section(jbias, set())])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
