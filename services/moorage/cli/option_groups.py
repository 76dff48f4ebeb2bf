"""Lets commands share a group of options as one parameter.

A group is a function whose parameters are options. A parameter that is annotated with
`OptionGroup(function)` stands for those options, and gets the function's result.
"""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Any, NamedTuple


class OptionGroup(NamedTuple):
    build: Callable[..., Any]


def grouped(command: Callable[..., Any]) -> Callable[..., Any]:
    """Expands a command's option groups, which may nest. Put it beneath `@app.command()`."""
    options: list[Parameter] = []
    builders = {}
    for name, parameter in signature(command).parameters.items():
        note = getattr(parameter.annotation, "__metadata__", [None])[0]
        if isinstance(note, OptionGroup):
            builders[name] = grouped(note.build)
            options += signature(builders[name]).parameters.values()
        else:
            options.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @functools.wraps(command, updated=())
    def call(**given: Any) -> Any:
        for name, build in builders.items():
            given[name] = build(**{each: given.pop(each) for each in signature(build).parameters})
        return command(**given)

    call.__signature__ = Signature(options)  # type: ignore[attr-defined]
    call.__annotations__ = {option.name: option.annotation for option in options}
    return call
