image:
  # Required: where you pushed fedatlas-coordinator. No public registry holds it.
  repository: ""
  tag: ""  # the chart's appVersion by default
  digest: ""  # sha256:..., in place of the tag
  pullSecrets: []

# Required: a Secret with the kit's tls/ca.crt, tls/server.crt and tls/server.key.
tlsSecret: ""
# Required: a ConfigMap with the kit's keys/*.pub. A change to it admits or shuts out sites, with no restart.
keysConfigMap: ""

storage:
  # Required: a claim that holds the kit's state/ and runs/. The signing key that the sites have pinned is in state/.
  existingClaim: ""

service:
  type: LoadBalancer
  port: 9092
  annotations: {}
  # Required: the networks from which the sites connect, as CIDRs.
  sites: []

resources:
  coordinator:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {cpu: "2", memory: 4Gi}
  admit:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {cpu: 500m, memory: 512Mi}

metrics:
  # Who may read /metrics and /status on port 9464, as NetworkPolicy peers. With none, it listens on loopback.
  from: []
  #  - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

user: 1000
nodeSelector: {}
tolerations: []
