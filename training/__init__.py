"""The commands, and their common code: options, data, the training loop, run directories and reports."""

from jetwright.packages import import_package

import_package("export")  # also silences TensorFlow before anything imports it
import_package("reco")
