# A support desk: questions are answered from the handbook, refunds wait for approval, and the rest goes to a person.
# It needs RIGRAY_MODEL and its endpoint.
#   rigray memory add topologies/support_router.yaml topologies/samples/handbook
#   rigray run topologies/support_router.yaml --inputs topologies/samples/tickets.jsonl
id: support-router

api: { path: /tickets, input: { customer: string, message: string } }

memory:
  handbook: { type: sqlite }

tools:
  find_order: { call: "shop:find_order" }
  refund_order: { call: "shop:refund_order", requires: [find_order] }

nodes:
  - id: classify
    type: router
    prompt: "Does this customer ask a question, demand a refund of an order, or write about something else? {{ value.message }}"
    routes: { question: search, refund: read_request, other: escalate }

  # A question.
  - id: search
    type: retriever
    memory: handbook
    query: "{{ value.message }}"
    top_k: 3

  - id: answer
    type: llm
    system: Answer the customer briefly, from the handbook's passages alone. If they do not say, say so.
    prompt: |
      {% for passage in value %}
      [{{ passage.heading }}] {{ passage.text }}
      {% endfor %}
      Customer: {{ input.message }}
    stream: true

  # A refund. The model only reads the order's number: the amount comes from the shop.
  - id: read_request
    type: llm
    prompt: "Which order number does this message name, if any? {{ value.message }}"
    response_schema: { order: string | null }

  - id: order
    type: tool
    tool: find_order
    input: { customer: "{{ input.customer }}", order: "{{ value.order }}" }

  - id: approve
    type: human
    prompt: |
      Refund {{ value.amount }} euros to {{ input.customer }} for order {{ value.order }} ({{ value.item }})?
      They wrote: {{ input.message }}
    response_schema: boolean

  - id: refund
    type: tool
    tool: refund_order
    input: { order: "{{ nodes.order.output.order }}" }

  - id: confirm
    type: template
    template: "We have refunded {{ value.amount }} euros for order {{ value.order }}."

  - id: decline
    type: template
    template: "We are sorry: we cannot refund order {{ nodes.order.output.order }}."

  # Whatever is left.
  - id: escalate
    type: human
    prompt: "What shall we reply to {{ input.customer }}? They wrote: {{ input.message }}"
    response_schema: string

  - id: reply
    type: aggregator
    strategy: first

edges:
  - { from: search, to: answer, condition: output }
  - { from: search, to: escalate, condition: not output }
  - { from: read_request, to: order }
  - { from: order, to: approve, condition: output }
  - { from: order, to: escalate, condition: not output }
  - { from: approve, to: refund, condition: output }
  - { from: approve, to: decline, condition: not output }
  - { from: refund, to: confirm }
  - { from: answer, to: reply }
  - { from: confirm, to: reply }
  - { from: decline, to: reply }
  - { from: escalate, to: reply }
