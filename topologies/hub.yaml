# A hub: an agent answers a customer with the help of its spokes, and remembers the conversation.
# It needs RIGRAY_MODEL and its endpoint.
#   rigray memory add topologies/hub.yaml topologies/samples/handbook
#   rigray run topologies/hub.yaml --session ada --input '{"customer": "ada@example.com", "message": "Can I still return my kettle?"}'
id: shop-assistant

api: { path: /chat, input: { customer: string, message: string } }
budget: { steps: 30, tokens: 50000 }

memory:
  handbook: { type: sqlite }

nodes:
  - id: assistant
    type: agent
    system: You help the customers of a shop. Look rules and orders up before you answer, and never guess.
    prompt: "{{ input.message }}"
    history: { max_tokens: 2000, summary: true }
    handoffs: { list_orders: { type: object, properties: {} } }   # it takes nothing from the model
    max_turns: 6
    stream: true

  - id: search_handbook
    type: retriever
    description: Find the shop's rules on returns, refunds, shipping and accounts.
    memory: handbook
    top_k: 3

  - id: list_orders
    type: function
    description: List this customer's orders.
    call: shop:list_orders
    input: "{{ input.customer }}"        # from the run, so that the model cannot ask for someone else's
    effect: none

edges:
  - { from: assistant, calls: [search_handbook, list_orders] }
