"""Column names that describe how a sample was produced. As features, such columns would leak the class."""

import re

from reco.io.schema.name_index import normalise_name

WORD_BOUNDARY = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=\d)")
# Matches all of `normalise_name(name)`. pandas writes its index without a name.
ROW_NUMBER = re.compile(r"(unnamed\d+|level\d+|indexlevel\d+|index|row|id|(sub)?entry|.+jetindex)?")
# Matches the name as written. OSSF, SSSF, SFOS and isSF refer to same-flavour lepton pairs.
SCALE_FACTOR = re.compile(r"(?<![OS]S)(?<!is)(?<!is_)SF(?![A-Z]{2})|(?<![a-z])(?<!is_)sfs?(?![a-z])")
# Each alternative matches consecutive words of the name, in lower case and separated by single spaces.
KEYWORDS = re.compile(
    r"""\b(
    # Event weights. TTVA is an isolation working point.
    [a-z]*weight(?!ed|ing|\ ttva)[a-z]* | [a-z]*wgts? | scale\ ?factors?
    # Normalisation.
    | xsec[a-z]* | x\ sec(tion)? | cross\ ?sections? | ^xs$ | k\ ?fac(tor)? | filt(er)?\ ?eff[a-z]*
    | sum\ ?(of\ ?)?w(?=(\ 2)?$) | luminosity | ^(n|num|total)\ ?events
    # Data set, run and event numbers.
    | (mc\ ?)?(channel|dataset|sample|process|run|event|evt)\ ?(number|num|no|id) | dsid | ^(dataset|sample)$
    | lumi\ ?(block|section) | bcid | bunch\ ?crossing | is\ ?(mc|data) | mass\ ?point
    # Generator-level quantities.
    | gen(erator|part|jets?|met|ht|pt|eta|phi|mass)? | truth[a-z]* | true | ^mc | lhe | htxs | parton
    | hadron\ ?flavou?r | ^pileup\ (n\ pu|g?pudensity|sum\ [el]oot)
    )\b""",
    re.VERBOSE,
)


def is_bookkeeping(name: str) -> bool:
    """Return whether `name` denotes a weight, a normalisation, an identifier or generator-level truth."""
    words = WORD_BOUNDARY.sub(" ", name.removeprefix("INPUTS/")).strip().lower()
    return bool(ROW_NUMBER.fullmatch(normalise_name(name)) or SCALE_FACTOR.search(name) or KEYWORDS.search(words))
