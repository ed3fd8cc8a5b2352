# For Ray's cluster launcher, on machines that you can reach by SSH. Put in their addresses, then, from this folder:
#   ray get-auth-token --generate
#   ray up cluster.yaml
cluster_name: tickets

provider:
  type: local
  head_ip: YOUR_HEAD_ADDRESS
  worker_ips: [YOUR_FIRST_WORKER_ADDRESS, YOUR_SECOND_WORKER_ADDRESS]

auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/id_ed25519

# `ray submit` copies only its script. These bring the rest; `ray rsync-up cluster.yaml` refreshes them.
file_mounts:
  ~/tickets: .
  ~/rigray-source: ../..
  ~/.ray/auth_token: ~/.ray/auth_token
rsync_exclude: ["**/.git", "**/.venv", "**/.rigray"]

setup_commands:
  - pip install "$HOME/rigray-source[cluster,postgres]"

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
