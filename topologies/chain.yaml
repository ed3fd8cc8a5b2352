# A chain: pull the facts out of meeting notes, then write the follow-up. It needs RIGRAY_MODEL and its endpoint.
#   rigray run topologies/chain.yaml --input @topologies/samples/meeting.json
id: meeting-follow-up

api: { path: /follow-up, input: { notes: string } }

nodes:
  - id: extract
    type: llm
    system: List the decisions and the tasks in these meeting notes. Add nothing that is not in them.
    prompt: "{{ input.notes }}"
    context_strategy: map_reduce         # for notes that are too long for the model
    response_schema:
      decisions: [string]
      tasks: [{ owner: string, task: string }]

  - id: write
    type: llm
    system: Write a short follow-up email to those who were at a meeting, from its decisions and tasks.
    prompt: "{{ value }}"                # value: the output of the node before
    stream: true

edges:
  - { from: extract, to: write }

output:
  tasks: "{{ nodes.extract.output.tasks }}"
  email: "{{ nodes.write.output }}"
