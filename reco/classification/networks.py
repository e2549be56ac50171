"""The registry of classifiers, by input type and name. The first of each input type is its default."""

from reco.registry import NetworkEntry

NETWORKS = {
    "events": {
        "attention": NetworkEntry("reco.classification.attention:AttentionClassifier"),
        "dense": NetworkEntry("reco.classification.flat:DenseClassifier", ("layers",)),
        "colalola": NetworkEntry("reco.classification.flat:CoLaLoLaClassifier", ("layers", "combinations")),
    },
    "table": {"dense": NetworkEntry("reco.classification.table:TableClassifier", ("layers",))},
    "images": {"convolutional": NetworkEntry("reco.classification.convolutional:ImageClassifier", ("layers",))},
}
