# The caller of a federated pair. It shares only a broker with billing_desk.yaml.
id: front-desk

nodes:
  - id: billing
    type: topology
    deployment: billing-desk
    via: "${BROKER_URL:-redis://127.0.0.1:6379}"
    deadline: 10m                        # waits so long for a billing desk that is down
    input: "{{ input.question }}"

  - id: reply
    type: template
    template: "Our {{ value.team }} team says: {{ value.answer }}"

edges:
  - { from: billing, to: reply }
