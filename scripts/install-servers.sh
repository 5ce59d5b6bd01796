#!/usr/bin/env bash
# Installs what the tests of targets run against: OpenSSH's sshd and Slurm. The tests start their own, on loopback.
set -euo pipefail
PATH=$PATH:/usr/sbin

missing=$(for name in sshd ssh slurmctld slurmd srun munged ip; do command -v "$name" >/dev/null || echo "$name"; done)
[ -n "$missing" ] || exit 0

packages="openssh-server openssh-client slurmctld slurmd slurm-client munge iproute2"
# Where systemd runs, installing these would also start them for the whole network.
if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null || { [ -d /run/systemd/system ] && [ ! -x /usr/sbin/policy-rc.d ]; }; then
  echo "The tests of targets need root and these packages, best in a container: $packages" >&2
  exit 1
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
