"""Import this module to register the classes that Keras needs to load the `model.keras` of any run."""

from reco.anomaly.bumps import Bumps
from reco.anomaly.dense_ensemble import DenseEnsemble
from reco.anomaly.encoder import Encoder
from reco.anomaly.mixture_autoencoder import MixtureAutoencoder
from reco.anomaly.plain_autoencoder import PlainAutoencoder
from reco.anomaly.trees import Trees
from reco.anomaly.weakly_supervised import WeaklySupervised
from reco.assignment import networks as assignment
from reco.assignment.assigner import Assigner
from reco.classification import networks as classification
from reco.counterfactual.generator import Generator
from reco.layers.folds import Folds as Folds
from reco.monitoring.monitor import Monitor

MODELS = (
    *(Assigner, Folds, WeaklySupervised, Encoder, Bumps, Trees, DenseEnsemble, MixtureAutoencoder, PlainAutoencoder),
    *(Generator, Monitor),
    *(entry.resolve_class() for entry in assignment.NETWORKS.values()),
    *(entry.resolve_class() for networks in classification.NETWORKS.values() for entry in networks.values()),
)
