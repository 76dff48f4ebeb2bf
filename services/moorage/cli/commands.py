"""A Typer whose help names an argument as a user writes it, without its Python type."""

from collections.abc import Callable
from typing import Any, TypeVar

import typer
from typer.core import TyperArgument, TyperCommand

Function = TypeVar("Function", bound=Callable[..., Any])


class Commands(typer.Typer):
    def command(self, *name: Any, **settings: Any) -> Callable[[Function], Function]:
        return super().command(*name, cls=_Command, **settings)


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *map(_usage, self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = self._arguments()
        flags = (
            each.get_help_record(ctx) for each in self.get_params(ctx) if each not in arguments
        )
        sections = {
            "Arguments": [(each.metavar, each.help) for each in arguments],
            "Options": list(filter(None, flags)),
        }
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[TyperArgument]:
        return [each for each in self.params if isinstance(each, TyperArgument)]


def _usage(argument: TyperArgument) -> str:
    name = f"{argument.metavar}{'' if argument.nargs == 1 else '...'}"
    return name if argument.required else f"[{name}]"
