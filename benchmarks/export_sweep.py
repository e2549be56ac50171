"""Export one test case for each Keras layer, activation and operation, and print the table in docs/export.md.

python -m benchmarks.export_sweep [NAME ...]
"""

import sys

from export.external.diagnosis import summarise_error
from tests.support.keras_cases import build_activation_cases, build_layer_cases, build_op_cases, export_case


def main(names: list[str]) -> None:
    rows = []
    groups = {"layers": build_layer_cases(), "activations": build_activation_cases(), "ops": build_op_cases()}
    for group, cases in groups.items():
        rejected = []
        selected = {name: case for name, case in sorted(cases.items()) if not names or name in names}
        for name, case in selected.items():
            try:
                export_case(case, symbolic=group == "layers")
            except Exception as error:
                rejected.append(f"`{name}`")
                print(f"{group}.{name}: {summarise_error(error)[-300:]}", file=sys.stderr)
        exported_count = len(selected) - len(rejected)
        rows.append(f"| `keras.{group}` | {exported_count} of {len(selected)} | {', '.join(rejected) or 'none'} |")
    print("| | exported | rejected |\n|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
