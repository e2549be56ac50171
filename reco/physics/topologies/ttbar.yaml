# All-hadronic top pairs: each t → b W, W → q q.
particles:
  t1: [b, q1, q2]
  t2: [b, q1, q2]
resonances:
  w1: [t1_q1, t1_q2]
  w2: [t2_q1, t2_q2]
symmetries:
  - [t1, t2]
  - [t1_q1, t1_q2]
  - [t2_q1, t2_q2]
pdg: {t1: 6, t2: 6, w1: 24, w2: 24, t1_b: 5, t2_b: 5}
