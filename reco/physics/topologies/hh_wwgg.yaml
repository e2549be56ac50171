# HH → WW γγ, each W → q q. w1 is the W with the larger generated mass, so the two are not interchangeable.
particles:
  w1: [q1, q2]
  w2: [q1, q2]
resonances:
  h: [w1, w2]
symmetries:
  - [w1_q1, w1_q2]
  - [w2_q1, w2_q2]
context:
  photons: 2
pdg: {h: 25, w1: 24, w2: 24}
