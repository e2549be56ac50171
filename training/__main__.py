"""Lists the commands."""

import argparse

from jetwright.version import add_version_option

COMMANDS = {
    "training.reco": "assign jets to decay products: fit and export a model, or apply one",
    "training.prepare": "ntuples → selected, truth-matched events",
    "training.classify": "signal against background, or several classes, from events, tables or images",
    "training.anomaly": "anomaly scores without truth labels",
    "training.search": "scan a mass spectrum with those scores; local and global significance",
    "training.monitor": "flag and identify faults in spectrograms or detector maps",
    "training.explain": "explain predictions with SHAP, integrated gradients or counterfactuals",
    "export": "any saved Keras model → checked ONNX, SavedModel and C++",
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        "python -m training",
        description="Jetwright's commands; each accepts --help.",
        epilog="\n".join(f"  python -m {command:<19}{summary}" for command, summary in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add_version_option(parser)
    parser.parse_args()
    parser.print_help()
