# Built from the root of the checkout; compose.yaml does that.
FROM python:3.14-slim

COPY pyproject.toml README.md /source/
COPY rigray /source/rigray
RUN pip install --no-cache-dir "/source[postgres]" && rm -r /source

RUN useradd --create-home rigray
USER rigray
WORKDIR /home/rigray
COPY examples/cluster/topology.yaml examples/cluster/nodes.py examples/cluster/teams.py ./

EXPOSE 3030
# The store is RIGRAY_STORE. With exec, SIGTERM reaches rigray, which lets running steps finish.
CMD ["sh", "-c", "exec rigray serve topology.yaml --bind 0.0.0.0 --port 3030 --store \"$RIGRAY_STORE\""]
