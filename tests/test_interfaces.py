from pathlib import Path

from tests.support.interfaces import public_interfaces


def test_nothing_public_has_gone_or_changed():
    present, gone = public_interfaces(), []
    promised = Path(__file__).with_name("interfaces.txt").read_text("utf-8").splitlines()
    for name, _, facts in (line.partition(":") for line in promised):
        if name in present:
            gone += [f"{name}: {fact}" for fact in facts.split() if fact not in present[name]]
        else:
            gone.append(name)
    assert promised
    assert gone == [], "docs/interfaces.md promises to keep these"
