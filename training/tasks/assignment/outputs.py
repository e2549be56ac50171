"""An assignment graph's outputs, and their columns in the predictions."""

from export.graph.interface import Port, deduplicate_names
from jetwright.arrays import ArrayDict
from reco.assignment.spec import AssignmentSpec
from reco.physics.kinematics import KINEMATIC_FIELDS
from training.tasks.common.classes import build_score_columns

INDEX_OUTPUTS = ("assignment", "jet_order", "runner_up")


def _build_column_names(spec: AssignmentSpec) -> dict[str, tuple[str, ...]]:
    topology = spec.topology
    derived = {
        "particles": [f"{name}_{field}" for name in topology.particles_and_resonances for field in KINEMATIC_FIELDS],
        "particle_probabilities": [f"{particle}_probability" for particle in topology.particles],
        "runner_up": [f"runner_up_{product}" for product in topology.products],
    }
    columns = {output: tuple(deduplicate_names(names, topology.products)) for output, names in derived.items()}
    score_columns = tuple(spec.classes) if len(spec.classes) > 2 else ()
    return columns | {"assignment": tuple(topology.products), "score": score_columns}


def build_output_ports(spec: AssignmentSpec, shapes: dict[str, tuple[int, ...]]) -> tuple[Port, ...]:
    """Describe each output in `shapes`, which exclude the batch axis."""
    column_names = _build_column_names(spec)
    particle_units = (spec.units, "", "rad", spec.units) * len(spec.topology.particles_and_resonances)
    ports = []
    for name, shape in shapes.items():
        columns = column_names.get(name, ())
        units = particle_units if name == "particles" else ()
        ports.append(Port(name, (None, *shape), columns=columns, units=units, indices=name in INDEX_OUTPUTS))
    return tuple(ports)


def build_output_columns(spec: AssignmentSpec, outputs: ArrayDict) -> ArrayDict:
    table: ArrayDict = {}
    column_names = _build_column_names(spec)
    for name, values in outputs.items():
        values = values.astype("int32") if name in INDEX_OUTPUTS else values
        if name == "score":
            table |= build_score_columns(spec.classes, values)
        elif values.ndim == 1:
            table[name] = values
        else:
            columns = column_names.get(name) or [f"{name}_{index}" for index in range(values.shape[1])]
            table |= dict(zip(columns, values.T, strict=True))
    return table
