image:
  # Required: where you pushed fedatlas-site. No public registry holds it.
  repository: ""
  tag: ""  # the chart's appVersion by default
  digest: ""  # sha256:..., in place of the tag
  pullSecrets: []

# Required: the coordinator, as HOST:PORT.
server: ""
# An HTTP proxy that takes CONNECT, as http://HOST:PORT.
proxy: ""
egress:
  # Required: all that the relay may reach, as CIDRs. They hold the coordinator, or the proxy if there is one.
  to: []
  port: 9092
  # And the cluster's DNS, as NetworkPolicy peers. With none, `server` must be an address.
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
      podSelector: {matchLabels: {k8s-app: kube-dns}}

# Required: a Secret with the kit's link/ca.crt and link/node.key, and link/releases.yaml if there is one.
linkSecret: ""
# Required: a claim that holds the kit's site/ and data/ folders. The relay does not mount it.
kitClaim: ""
# The class of the small claim that holds the socket. It must be a local or block volume, and not NFS.
socketClassName: ""

# For a GPU, use the fedatlas-site-cuda image and add `nvidia.com/gpu: 1` to the site's limits.
resources:
  site:
    requests: {cpu: "1", memory: 2Gi}
    limits: {cpu: "4", memory: 16Gi}
  relay:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {cpu: "1", memory: 2Gi}

metrics:
  # Who may read /metrics and /status on port 9464, as NetworkPolicy peers. With none, it listens on loopback.
  from: []
  #  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

user: 1000
# Under SELinux: one level for both pods, such as "s0:c123,c456". Otherwise each relabels the socket for itself.
seLinuxLevel: ""
nodeSelector: {}
tolerations: []
