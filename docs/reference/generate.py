"""`make reference`: write the two pages here, and the keywords that type checkers read, from the code."""

import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import MISSING
from pathlib import Path
from typing import Any, Unpack, get_origin

from typer.main import get_command

import breakeven
from breakeven.cli import app
from breakeven.options.declaration import declared
from breakeven.options.signatures import GROUPS, HEADING, accepted_type, format_type

ROOT = Path(__file__).parents[2]
NOTICE = "Made from the code by `make reference`."
METHODS = ("predict", "score", "metrics", "roc", "threshold", "curve", "with_policy", "example")
WIDTH = 100
COMMON = 6

KEYWORDS = f'''"""The options as editors and type checkers see them. {NOTICE}"""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Required, TypedDict

from breakeven.options.reading import ReadOptions
'''


def keywords() -> str:
    """A group inherits from the largest of those that it holds whole, so that few options are written twice."""
    shared = {"SpecOptions": "ImportOptions", "RevisableOptions": "PolicyOptions"}
    groups = {name: [own for own in GROUPS["TrainOptions"] if own in GROUPS[other]] for name, other in shared.items()}
    groups |= GROUPS
    done, lines = {"TypedDict": []}, [KEYWORDS.rstrip()]
    for name, group in sorted(groups.items(), key=lambda item: len(item[1])):
        bare = [(own.name, own.type) for own in group]
        base = [other for other, held in done.items() if all(own in bare for own in held)][-1]
        lines += ["", "", f"class {name}({base}, total=False):"]
        for own in group:
            if (own.name, own.type) not in done[base]:
                kind = format_type(accepted_type(own))
                text = own.option.help
                lines += [
                    f"    {own.name}: {f'Required[{kind}]' if own.default is MISSING else kind}",
                    f'    """{text}"""',
                ]
        done[name] = bare
    return "\n".join(lines) + "\n"


def table(heads: Iterable[str], rows: Iterable[Iterable[str]]) -> Iterator[str]:
    heads = list(heads)
    for row in (heads, ["---"] * len(heads), *rows):
        yield "| " + " | ".join(" ".join(cell.replace("|", r"\|").split()) for cell in row) + " |"
    yield ""


def prose(text: str) -> str:
    """Help as Markdown, in which a bare asterisk or angle bracket would be markup."""
    return re.sub(r"`[^`]*`|([*<])", lambda found: "\\" + found[1] if found[1] else found[0], text)


def option_row(parameter: Any, context: Any) -> tuple[str, str]:
    usage, text = parameter.get_help_record(context)
    return f"`{usage.removesuffix(' <str>')}`", prose(re.sub(r"default: \((.*?)\)", r"default: \1", text))


def command_line() -> str:
    """An option is described once: with the first command that has it, or at the end if many do."""
    commands = get_command(app).commands
    contexts = {name: command.context_class(command, info_name=name) for name, command in commands.items()}
    rows = {
        name: [option_row(own, context) for own in commands[name].params if own.get_help_record(context)]
        for name, context in contexts.items()
    }
    uses = Counter(row for own in rows.values() for row in own)
    homes = {row: "common options" for row, count in uses.items() if count >= COMMON}
    lines = ["# The command line", "", f"{NOTICE} `breakeven COMMAND --help` says the same.", ""]
    lines += [" · ".join(f"[{name}](#{name})" for name in commands), ""]
    for name, command in commands.items():
        usage = " ".join(["breakeven", name, *command.collect_usage_pieces(contexts[name])])
        usage = usage.replace("{", "").replace("}", "").replace("[[", "[").replace("]]", "]")
        lines += [f"## {name}", "", f"`{usage}`", "", prose(inspect.cleandoc(command.help)), ""]
        by_home = defaultdict(list)
        for row in rows[name]:
            by_home[homes.setdefault(row, name)].append(row)
        if name in by_home:
            lines += table(("Option", "Meaning"), by_home.pop(name))
        for home, own in by_home.items():
            flags = ", ".join(f"`{usage.strip('`').split()[0]}`" for usage, _ in own)
            lines.append(f"- As in [{home}](#{home.replace(' ', '-')}): {flags}.")
        lines += [""] * bool(by_home)
    lines += ["## Common options", "", *table(("Option", "Meaning"), (row for row in uses if uses[row] >= COMMON))]
    return "\n".join(lines)


def shown(default: Any) -> str:
    """Without an address in memory, or each field of a value that is all defaults."""
    if default == breakeven.ReadOptions():
        return "ReadOptions()"
    return "..." if callable(default) else repr(default)


def signature(name: str, function: Any, options: Iterable[str]) -> str:
    whole, parts = inspect.signature(function), []
    for own in whole.parameters.values():
        if own.name not in ("self", *options):
            parts += ["*"] * (own.kind == own.KEYWORD_ONLY and "*" not in parts)
            default = "" if own.default is own.empty else f" = {shown(own.default)}"
            parts.append(f"{own.name}: {format_type(own.annotation)}{default}")
    returns = whole.return_annotation
    parts += [f"**{own}" for own, kind in function.__annotations__.items() if get_origin(kind) is Unpack]
    lines = [f"{name}("]
    for part in [f"{part}, " for part in parts]:
        if len(lines[-1] + part) > WIDTH:
            lines.append("    ")
        lines[-1] += part
    text = "\n".join(line.rstrip() for line in lines).removesuffix(",")
    return f"{text}) -> {returns if isinstance(returns, str) else format_type(returns)}"


def entry(name: str, function: Any) -> list[str]:
    about, _, others = inspect.getdoc(function).partition(HEADING)
    options = re.findall(r"(?m)^(\w+) : ", others)
    lines = [f"### {name}", "", "```text", signature(name, function, options), "```", "", prose(about.strip()), ""]
    return lines + [f"[Options](#options): {', '.join(f'`{own}`' for own in options)}.", ""] * bool(options)


def lead(value: Any) -> str:
    return prose(inspect.getdoc(value).split("\n\n")[0])


def python() -> str:
    public = {name: getattr(breakeven, name) for name in sorted(breakeven.__all__)}
    lines = ["# Python", "", f"{NOTICE} `help(breakeven.train)` says the same.", "", "## Functions", ""]
    for name, value in public.items():
        lines += entry(name, value) if inspect.isfunction(value) else []
    lines += ["## Model", ""]
    for name in METHODS:
        lines += entry(f"Model.{name}", getattr(breakeven.Model, name))
    classes = [(f"`{name}`", lead(value)) for name, value in public.items() if inspect.isclass(value)]
    lines += ["## Classes", "", *table(("Class", "Meaning"), classes)]
    options = {}
    for own in (own for group in GROUPS.values() for own in group):
        options.setdefault(own.name, own)
    for title, group in (("Options", options.values()), ("ReadOptions", declared(breakeven.ReadOptions))):
        lines += [f"## {title}", ""]
        lines += table(("Keyword", "Type", "Default", "Meaning"), map(keyword_row, group))
    return "\n".join(lines)


def keyword_row(own: Any) -> tuple[str, ...]:
    default = "required" if own.default is MISSING else f"`{shown(own.default)}`"
    if own.option.default_in:
        default += "; to {}, `{}`".format(*own.option.default_in)
    return f"`{own.name}`", f"`{format_type(accepted_type(own))}`", default, prose(own.option.help)


FILES = {
    "service/breakeven/options/keywords.py": keywords,
    "docs/reference/command-line.md": command_line,
    "docs/reference/python.md": python,
}

if __name__ == "__main__":
    for path, make in FILES.items():
        (ROOT / path).write_text(make(), encoding="utf-8")
