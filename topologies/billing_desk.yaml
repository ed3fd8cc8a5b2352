# The callee of a federated pair, with its own store and revisions. front_desk.yaml calls it through Redis, and
# research_hub.yaml calls it in the same Ray cluster.
id: billing-desk

exports:
  input: string
  output: { team: string, answer: string }
  via: "${BROKER_URL:-redis://127.0.0.1:6379}"

nodes:
  - id: answer
    type: llm
    system: You work at the billing desk. Answer in one or two sentences.
    prompt: "{{ input }}"

output: { team: billing, answer: "{{ nodes.answer.output }}" }
