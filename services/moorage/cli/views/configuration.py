"""`moorage config check`."""

from moorage.cli.inputs.manifests import read_configuration
from moorage.cli.terminal import Styled, heading, paragraph, say
from moorage.config.describe import DEFAULT, describe
from moorage.config.load import load_config
from moorage.objects.errors import InvalidInput
from moorage.plugins.registry import catalog

_NAME_WIDTH = 40


def show_configuration(file: str) -> None:
    (manifest,) = read_configuration(file).manifests
    plugins = catalog()
    try:
        config = load_config(manifest.document, plugins)
    except InvalidInput as error:
        raise InvalidInput(f"{manifest.file}, {error}") from None
    say(manifest.file, " is ", Styled("valid", "good"), ". A setting with no source is a default.")
    sections = describe(config, plugins)
    for section in sections:
        heading(section.title)
        indent = min(max((len(row.setting) for row in section.rows), default=0), _NAME_WIDTH) + 4
        for setting, value, source in section.rows:
            if source == DEFAULT:
                paragraph(value, indent, label=f"  {setting}  ")
            else:
                label = Styled(f"  {setting}  ", "strong")
                paragraph(f"{value}   (from {source})", indent, label=label, style="strong")
