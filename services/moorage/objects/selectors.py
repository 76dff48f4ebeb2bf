"""Label selectors in one canonical, hashable form."""

import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from moorage.objects.errors import InvalidInput, quoted
from moorage.objects.meta import LabelSelector
from moorage.objects.scalars import read_label_key, read_label_value

_LONGEST_TEXT = 16_384
_WORD = r"[^\s!=(),<>]"
_CLAUSE = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_WORD}++)
      | (?P<key>{_WORD}++)(?:
            \s*+(?P<comparison>!=|==?)\s*+(?P<value>{_WORD}*+)
          | \s++(?P<membership>in|notin)\s*+\((?P<values>[^()]*+)\)
        )?
    )\s*+(?:(?P<comma>,)|\Z)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


class Requirement(Struct, frozen=True, order=True, gc=False):
    """A test of one label: In, NotIn, Exists or DoesNotExist."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator == "In":
            return labels.get(self.key) in self.values
        if self.operator == "NotIn":
            return labels.get(self.key) not in self.values
        return (self.key in labels) == (self.operator == "Exists")


class Selector(Struct, frozen=True, cache_hash=True, gc=False):
    """Requirements that must all hold. Without any, it selects everything."""

    requirements: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(requirement.matches(labels) for requirement in self.requirements)


def selector_of(selector: LabelSelector | None) -> Selector | None:
    """The canonical form of a manifest's selector. None selects nothing."""
    if selector is None:
        return None
    return selector_from_requirements(
        [Requirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
        + [_requirement(e.key, e.operator, e.values) for e in selector.match_expressions]
    )


def selector_from_labels(labels: Mapping[str, str]) -> Selector:
    """Selects what has all of these labels."""
    return selector_from_requirements(Requirement(k, "In", (v,)) for k, v in labels.items())


def selector_from_requirements(requirements: Iterable[Requirement]) -> Selector:
    """Sorts and de-duplicates, so that selectors that say the same are equal."""
    return Selector(tuple(sorted(set(requirements))))


def parse_selector(text: str) -> Selector:
    """Reads what kubectl's -l takes, such as `app=web,tier in (a,b),!canary`."""
    if len(text) > _LONGEST_TEXT:
        raise InvalidInput(f"a label selector takes at most {_LONGEST_TEXT:,} characters")
    requirements = []
    position, more = 0, bool(text.strip())
    while more:
        clause = _CLAUSE.match(text, position)
        if clause is None:
            raise InvalidInput(
                f"{quoted(text)} is not a label selector; write key=value, key!=value, "
                '"key in (a,b)", "key notin (a,b)", key or !key, with commas between them'
            )
        try:
            requirements.append(_parse_clause(clause))
        except InvalidInput as error:
            raise InvalidInput(f"label selector {quoted(text)}: {error}") from None
        position, more = clause.end(), bool(clause["comma"])
    return selector_from_requirements(requirements)


def _parse_clause(clause: re.Match[str]) -> Requirement:
    if clause["absent"]:
        return Requirement(read_label_key(clause["absent"]), "DoesNotExist")
    key = read_label_key(clause["key"])
    operator = clause["comparison"] or clause["membership"]
    if not operator:
        return Requirement(key, "Exists")
    values = [clause["value"]] if clause["comparison"] else clause["values"].split(",")
    return _requirement(key, _OPERATORS[operator], (read_label_value(v.strip()) for v in values))


def _requirement(key: str, operator: str, values: Iterable[str]) -> Requirement:
    return Requirement(key, operator, tuple(sorted(set(values))))
