"""The names that generated C++ cannot declare. tests/export/data/make_cpp_names.py generates the two lists."""

from importlib import resources


def _read_names(file_name: str) -> frozenset[str]:
    return frozenset(resources.files("export.cpp").joinpath("templates", file_name).read_text("ascii").split())


KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class compl concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq"""
MACROS = "assert errno linux unix stdin stdout stderr NULL EOF NAN INFINITY M_PI M_E"
WRAPPER_NAMES = """std jetwright Ort main Model Result Inputs Outputs pack unpack packed run values shapes inputNames
    outputNames"""
RESERVED = frozenset(f"{KEYWORDS} {MACROS} {WRAPPER_NAMES}".split())
# In any scope: also the object-like macros that the generated code defines or includes.
RESERVED_MEMBERS = RESERVED | _read_names("macros.txt") | {"JETWRIGHT_NAMESPACE", "JETWRIGHT_NO_ONNXRUNTIME"}
# In the global scope: also the declarations of the C and C++ libraries, POSIX, ROOT and ONNX Runtime.
RESERVED_NAMESPACES = RESERVED_MEMBERS | _read_names("globals.txt") | {"replayed"}
