# Higgs pairs, each H → b b.
particles:
  h1: [b1, b2]
  h2: [b1, b2]
symmetries:
  - [h1, h2]
  - [h1_b1, h1_b2]
  - [h2_b1, h2_b2]
pdg: {h1: 25, h2: 25, h1_b1: 5, h1_b2: 5, h2_b1: 5, h2_b2: 5}
