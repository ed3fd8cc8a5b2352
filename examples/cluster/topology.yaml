# Sorts support tickets. It needs no model and no key, so it shows only what is particular to a cluster.
id: tickets

nodes:
  - id: redact
    type: function
    call: nodes:redact
  - id: triage
    type: function
    call: nodes:triage
    effect: none
    replicas: 2        # on different machines, if there are two

edges:
  - {from: redact, to: triage}
