"""The public names, arguments and command-line flags, as plain data."""

import inspect

import typer

import rdl_pemix
from rdl_pemix.cli.main import app


def arguments(function):
    return {
        name: {"keyword_only": p.kind == p.KEYWORD_ONLY, "required": p.default is p.empty}
        for name, p in inspect.signature(function).parameters.items()
        if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }


def members(cls):
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("rdl_pemix")]
    own = {n: m for base in ours for n, m in vars(base).items() if not n.startswith("_")}
    return {n: arguments(m) if inspect.isfunction(m) else {} for n, m in own.items()}


def public_surface():
    python = {}
    for name in rdl_pemix.__all__:
        found = getattr(rdl_pemix, name)
        # Users never build a Model, and errors take any arguments.
        built = name != "Model" and not name.endswith(("Error", "Warning"))
        python[name] = arguments(found) if built else {}
        returned = found if inspect.isclass(found) else inspect.signature(found).return_annotation
        if inspect.isclass(returned) and returned.__module__.startswith("rdl_pemix"):
            owner = name if returned is found else f"{name}()"
            python |= {f"{owner}.{n}": member for n, member in members(returned).items()}
    commands = {
        name: {
            flag: {"keyword_only": flag.startswith("-"), "required": p.required}
            for p in command.params
            for flag in [*p.opts, *p.secondary_opts]
        }
        for name, command in typer.main.get_command(app).commands.items()
    }
    return {"python": python, "commands": commands}
