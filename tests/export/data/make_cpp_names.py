"""Regenerate macros.txt and globals.txt in export/cpp/templates from real headers. Requires `make consumers`."""

import re
import subprocess
import textwrap
from pathlib import Path

from export.cpp.names import KEYWORDS

PROJECT = Path(__file__).parents[3]
TEMPLATES = PROJECT / "export/cpp/templates"
ROOT_PREFIX = PROJECT / ".conda/root"
COMPILERS = ["g++", next(ROOT_PREFIX.glob("bin/*-conda-linux-gnu-g++"))]
INCLUDE_DIRECTORIES = [TEMPLATES, ROOT_PREFIX / "include", PROJECT / ".conda/onnxruntime-1.24.2/include"]
WRAPPER_HEADERS = ["jetwright.h", "fstream", "iostream"]
POSIX_HEADERS = """aio arpa/inet complex cpio dirent dlfcn endian err error fcntl fmtmsg fnmatch ftw getopt glob grp
    iconv langinfo libgen libintl malloc math monetary mqueue net/if netdb netinet/in netinet/tcp nl_types poll pthread
    pwd regex sched search semaphore spawn stdatomic strings sys/file sys/ioctl sys/ipc sys/mman sys/msg sys/resource
    sys/select sys/sem sys/shm sys/socket sys/stat sys/statvfs sys/time sys/times sys/types sys/uio sys/un sys/utsname
    sys/wait syslog tar termios threads ulimit unistd utime utmpx wordexp"""
ROOT_HEADERS = """TApplication TCanvas TChain TColor TDatabasePDG TEfficiency TF1 TFile TGraphErrors TH1 TH2 TH3 THStack
    TLatex TLegend TLorentzVector TMath TMatrixD TProfile TROOT TRandom3 TStyle TSystem TTree TTreeReader
    TTreeReaderArray TVectorD Math/Vector4D"""
LIBRARY_HEADERS = ["bits/stdc++.h", *(f"{name}.h" for name in POSIX_HEADERS.split()), *WRAPPER_HEADERS]
FRAMEWORK_HEADERS = ["ROOT/RDataFrame.hxx", *(f"{name}.h" for name in ROOT_HEADERS.split())]
IDENTIFIER = r"[A-Za-z][A-Za-z0-9]*(?:_[A-Za-z0-9]+)*"  # the form that `make_identifiers` returns


def run_compiler(compiler, headers, *options, source=""):
    includes = "".join(f"#if __has_include(<{name}>)\n#include <{name}>\n#endif\n" for name in headers)
    paths = [f"-I{directory}" for directory in INCLUDE_DIRECTORIES]
    command = [compiler, "-std=gnu++20", *paths, *options, "-x", "c++", "-"]
    return subprocess.run(command, input=includes + source, text=True, capture_output=True, check=False)


def find_macros(compiler):
    """Return the object-like macros of the generated code's includes, except those that expand to their name."""
    definitions = run_compiler(compiler, WRAPPER_HEADERS, "-std=gnu++17", "-E", "-dM").stdout
    return {name for name, value in re.findall(rf"^#define ({IDENTIFIER}) (.*)", definitions, re.M) if name != value}


def find_globals(compiler, headers):
    """Return the identifiers in `headers` that the compiler rejects as the name of a global namespace."""
    names = sorted(set(re.findall(rf"\b{IDENTIFIER}\b", run_compiler(compiler, headers, "-E", "-P").stdout)))
    keywords = {*KEYWORDS.split(), "defined"}
    source = "".join(f"#undef {name}\nnamespace {name} {{}}\n" for name in names if name not in keywords)
    errors = run_compiler(compiler, headers, "-fsyntax-only", "-fno-diagnostics-show-caret", source=source).stderr
    return set(re.findall(r"error: .namespace (\w+) \{ \}. (?:redeclared|conflicts)", errors))


def find_root_classes():
    text = "".join(path.read_text() for path in ROOT_PREFIX.glob("lib/*.rootmap"))
    return set(re.findall(rf"^(?:class|typedef|enum|var) (?=[A-Z])({IDENTIFIER})(?:<.*)?$", text, re.M))


def write_names(file_name, names):
    (TEMPLATES / file_name).write_text(textwrap.fill(" ".join(sorted(names)), 120, break_long_words=False) + "\n")


if __name__ == "__main__":
    write_names("macros.txt", find_macros(COMPILERS[0]))
    library_names = set().union(*(find_globals(compiler, LIBRARY_HEADERS) for compiler in COMPILERS))
    write_names("globals.txt", library_names | find_globals(COMPILERS[1], FRAMEWORK_HEADERS) | find_root_classes())
