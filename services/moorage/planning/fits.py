"""Does this release fit? It is applied, and its rollouts go as far as they can."""

from collections.abc import Sequence

from msgspec.structs import replace

from moorage.controllers.templates import revision_of
from moorage.objects.controllers import DaemonSet, Deployment, PodTemplate, StatefulSet
from moorage.objects.templates import with_templates
from moorage.planning.answer import Answer
from moorage.planning.release import Release
from moorage.planning.scenario import Scenario
from moorage.planning.trials import trial
from moorage.store.intake import Item
from moorage.wording import count

_RESTARTED = {"kubectl.kubernetes.io/restartedAt": "moorage plan"}


def fits(scenario: Scenario, items: Sequence[Item], restart: bool = False) -> Answer:
    """With `restart`, its controllers roll even if their templates are unchanged."""
    scenario.announce("Rolling out")
    release = Release(scenario, [_restarted(each, scenario) if restart else each for each in items])
    outcome = trial(release.play)
    if outcome.holds:
        summary = f"the release fits, with {count(outcome.placed, 'new pod')}"
    elif outcome.pending:
        summary = f"the release leaves {count(len(outcome.pending), 'pod')} without a node"
    else:
        summary = "the release does not roll out"
    return Answer(outcome, summary, unknown=release.unknown)


def _restarted(item: Item, scenario: Scenario) -> Item:
    """Marks a template that is unchanged, as `kubectl rollout restart` does."""
    if not isinstance(item, Deployment | StatefulSet | DaemonSet):
        return item
    old = scenario.cluster.find(item.kind, item.key)
    if not isinstance(old, type(item)) or revision_of(old) != revision_of(item):
        return item

    def marked(template: PodTemplate) -> PodTemplate:
        annotations = template.metadata.annotations | _RESTARTED
        return replace(template, metadata=replace(template.metadata, annotations=annotations))

    return with_templates(item, marked)
