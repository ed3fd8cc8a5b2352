id: triage

nodes:
  - { id: redact, call: "triage:redact" }
  - { id: spell, call: "triage:spell" }
  - { id: classify, call: "triage:classify" }
  - { id: rank, call: "triage:rank" }

edges:
  - { from: redact, to: spell }
  - { from: spell, to: classify }
  - { from: classify, to: rank }
