"""The C++ representation of a graph's inputs and outputs. All user-defined text is escaped or sanitised."""

import re
from dataclasses import dataclass

from export.cpp.names import RESERVED_MEMBERS
from export.graph.interface import Interface, Port, make_identifiers

CPP_TYPES = {"float32": "float", "float64": "double", "bool": "::jetwright::Bool"}
CPP_TYPES |= {f"{sign}int{bits}": f"std::{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class CppPort:
    port: Port
    id: str
    column_ids: list[str]  # the struct's members, if the columns are named
    row_type: str = ""  # the name of an input's struct
    hashed_input_id: str = ""  # the input whose row hash is the value of this input

    @property
    def type(self) -> str:
        return CPP_TYPES[self.port.dtype]

    @property
    def result_type(self) -> str:
        return "int" if self.port.indices else self.type

    @property
    def name_literal(self) -> str:
        escaped = re.sub(rb"\W", lambda match: b"\\%03o" % ord(match[0]), self.port.name.encode())
        return f'"{escaped.decode()}"'

    @property
    def layout(self) -> str:
        """The layout of one event: a scalar, a struct, a vector of structs, a flat vector, or a tensor with a shape."""
        if self.column_ids:
            return "row" if len(self.port.shape) == 2 else "rows"
        if self.port.shape[1:].count(None) > 1:
            return "tensor"
        return "scalar" if set(self.port.shape[1:]) <= {1} else "values"

    @property
    def event_type(self) -> str:
        return {
            "scalar": self.type,
            "row": self.row_type,
            "rows": f"std::vector<{self.row_type}>",
            "values": f"std::vector<{self.type}>",
            "tensor": f"::jetwright::Tensor<{self.type}>",
        }[self.layout]

    @property
    def parameter(self) -> str:
        if self.port.modulo:
            return f"std::uint64_t {self.id}"
        return f"{self.type} {self.id}" if self.layout == "scalar" else f"const {self.event_type}& {self.id}"

    @property
    def flat_values(self) -> str:
        flatten = f"::jetwright::flatten<{self.type}>"
        expressions = {
            "scalar": f"{{{self.id}}}",
            "row": f"{flatten}(&{self.id}, 1)",
            "rows": f"{flatten}({self.id}.data(), {self.id}.size())",
        }
        return expressions.get(self.layout, self.id)

    def format_shape(self, batch_size: str) -> str:
        sizes = [batch_size, *("-1" if size is None else str(size) for size in self.port.shape[1:])]
        return f"{{{', '.join(sizes)}}}"

    @property
    def event_shape(self) -> str:
        return self.format_shape("1")

    def format_argument(self, tensor: str) -> str:
        """Return the C++ argument that `pack` converts to `tensor`."""
        if self.port.modulo:  # above 2⁶³, so that a modulo computed in floating point fails the replay
            multiple = (2**63 // self.port.modulo + 1) * self.port.modulo
            return f"{multiple}ULL + static_cast<std::uint64_t>({tensor}.values.at(0))"
        rows = f"toRows<replayed::{self.row_type}>({tensor})"
        values = f"{tensor}.values"
        expressions = {"scalar": f"{values}.at(0)", "row": f"{rows}.at(0)", "rows": rows, "values": values}
        return expressions.get(self.layout, tensor)

    @property
    def result_values(self) -> str:
        """This output's members of `result`, as a flat vector."""
        if self.layout in ("scalar", "row"):
            members = (f"static_cast<{self.type}>(result.{name})" for name in self.column_ids or [self.id])
            return f"{{{', '.join(members)}}}"
        return f"result.{self.id}.values" if self.layout == "tensor" else f"result.{self.id}"


def build_cpp_inputs(interface: Interface) -> list[CppPort]:
    ports = interface.inputs
    ids = make_identifiers((port.name for port in ports), RESERVED_MEMBERS)
    row_types = make_identifiers((name.removesuffix("s").capitalize() for name in ids), RESERVED_MEMBERS | set(ids))
    ids_by_name = dict(zip((port.name for port in ports), ids, strict=True))
    cpp_ports = []
    for port, name, row_type in zip(ports, ids, row_types, strict=True):
        columns = make_identifiers(port.columns, RESERVED_MEMBERS | {row_type}) if len(port.shape) in (2, 3) else []
        cpp_ports.append(CppPort(port, name, columns, row_type if columns else "", ids_by_name.get(port.hash_of, "")))
    return cpp_ports


def build_cpp_outputs(interface: Interface) -> list[CppPort]:
    ids = make_identifiers((port.name for port in interface.outputs), RESERVED_MEMBERS)
    cpp_ports = []
    used_names = set(RESERVED_MEMBERS) | set(ids)
    for port, name in zip(interface.outputs, ids, strict=True):
        columns = make_identifiers(port.columns, used_names) if len(port.shape) == 2 else []
        used_names |= set(columns)
        cpp_ports.append(CppPort(port, name, columns))
    return cpp_ports
