"""The examples, saved as people and their tools save them, are read as the clean files are."""

import json

import pytest
import yaml

from moorage.cli.inputs.checks import check_manifests
from moorage.cli.inputs.manifests import read_manifests
from moorage.config.document import without_nulls
from tests.support.programs import ROOT

EXAMPLES = sorted((ROOT / "examples").rglob("*.yaml"))


def as_list(documents):
    return {"apiVersion": "v1", "items": documents, "kind": "List", "metadata": {}}


def each_map(value, change):
    if isinstance(value, dict):
        return change({key: each_map(part, change) for key, part in value.items()})
    return [each_map(part, change) for part in value] if isinstance(value, list) else value


def with_nulls(fields):
    optional = {"containers": "affinity", "image": "ports", "name": "creationTimestamp"}
    return {null: None for beside, null in optional.items() if beside in fields} | fields


def with_numbers(fields):
    digits = {key: fields[key] for key in ("cpu", "pods", "nominalQuota") if key in fields}
    return fields | {key: int(text) for key, text in digits.items() if str(text).isdigit()}


def merged(documents):
    """Each object's fields come from an anchor, by a merge key."""
    flow = [json.dumps(document) for document in documents]
    return "".join(f"---\n<<: &whole {text}\n<<: *whole\n" for text in flow)


def spellings_of(text):
    documents = [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]
    listed = json.dumps(as_list(documents), indent="\t", sort_keys=True)

    def dumped(values, **options):
        return yaml.dump_all(values, Dumper=yaml.CSafeDumper, **options)

    return {
        "bom.yaml": text.encode("utf-8-sig"),
        "powershell.yaml": text.replace("\n", "\r\n").encode("utf-16"),
        "big-endian.yaml": f"\ufeff{text}".encode("utf-16-be"),
        "CRLF.YML": text.replace("\n", "\r\n").rstrip(),
        "padded.yaml": "# é\n---\n\n---\n" + text.replace("\n", "  \n") + "\n...\n---\n# end",
        "merged.yaml": merged(documents),
        "flow.yaml": dumped(documents, default_flow_style=True),
        "nulls.yaml": dumped(each_map(documents, with_nulls)),
        "numbers.yaml": dumped(each_map(documents, with_numbers)),
        "list.yaml": dumped([as_list(documents)]),
        "list.json": listed,
        "powershell.json": listed.replace("\n", "\r\n").encode("utf-16"),
        "json without a suffix": listed.encode("utf-8-sig"),
        "lines.json": "\n".join(map(json.dumps, documents)),
    }


def result_of(file):
    contents = read_manifests([str(file)])
    read = [
        each.decoded or without_nulls(json.loads(each.text)) for each in check_manifests(contents)
    ]
    return read, contents.skipped, contents.warnings


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: str(file.relative_to(ROOT)))
def test_ordinary_spellings_give_the_clean_files_result(example, tmp_path):
    clean = result_of(example)
    assert clean[0]
    for name, content in spellings_of(example.read_text(encoding="utf-8")).items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        assert result_of(tmp_path / name) == clean, name
