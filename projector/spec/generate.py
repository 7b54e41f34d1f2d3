"""`python -m projector.spec.generate`, in the repository's root, rewrites the files that are made from the models."""

from pathlib import Path

import yaml

from projector.spec import crd, reference
from projector.spec.resource import GROUP, PLURAL

_NOTICE = "Generated from projector/spec by `make generate`. Do not edit."


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def files() -> dict[Path, str]:
    definition = f"# {_NOTICE}\n" + yaml.dump(crd.definition(), Dumper=_Dumper, sort_keys=False, width=120)
    return {
        Path(f"crds/{PLURAL}.{GROUP}.yaml"): definition,
        Path("charts/eventprojection/files/crd.yaml"): definition,
        Path("docs/reference.md"): f"<!-- {_NOTICE} -->\n{reference.page()}",
    }


if __name__ == "__main__":
    for path, content in files().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
