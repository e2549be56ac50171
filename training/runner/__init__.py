"""The Trainer and Predictor protocols, and the `-f 1` and `-f 0` pipelines."""
