# Three generated banks on one host; see docs/deployment.md. Made by fedatlas/deploy/compose.py.
services:
  coordinator:
    image: fedatlas-coordinator:0.2.0
    pull_policy: never
    command: [fedatlas, coordinate, --state, /state, --metrics, '${FEDATLAS_METRICS_HOST:-127.0.0.1}:${FEDATLAS_METRICS_PORT:-9464}',
      flower-superlink, --fleet-api-address, '${FEDATLAS_LISTEN:-0.0.0.0}:${FEDATLAS_FLEET_PORT:-9092}', --host,
      127.0.0.1, --port, '${FEDATLAS_CONTROL_PORT:-8000}', --ssl-ca-certfile, /tls/ca.crt, --ssl-certfile, /tls/server.crt,
      --ssl-keyfile, /tls/server.key, --enable-supernode-auth, --database, /state/superlink.db, --disable-runtime-dependency-installation]
    environment: {HOME: /tmp, FLWR_HOME: /state/flower, FLWR_TELEMETRY_ENABLED: '0', FLWR_DISABLE_UPDATE_CHECK: '1',
      FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION: '1', RAY_USAGE_STATS_ENABLED: '0', RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: '0',
      no_proxy: '*', NO_PROXY: '*'}
    volumes: ['./demo/coordinator/state:/state:z', './demo/coordinator/tls:/tls:ro,z', './demo/coordinator/runs:/app/runs:z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, fedatlas, ping, '127.0.0.1:${FEDATLAS_CONTROL_PORT:-8000}']
      interval: 15s
      timeout: 10s
      start_period: 90s
    working_dir: /app
  admit:
    image: fedatlas-coordinator:0.2.0
    pull_policy: never
    command: [fedatlas, admit, /keys, --ca, /tls/ca.crt, --control, '127.0.0.1:${FEDATLAS_CONTROL_PORT:-8000}']
    environment: {HOME: /tmp, FLWR_HOME: /state/flower, FLWR_TELEMETRY_ENABLED: '0', FLWR_DISABLE_UPDATE_CHECK: '1',
      FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION: '1', RAY_USAGE_STATS_ENABLED: '0', RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER: '0',
      no_proxy: '*', NO_PROXY: '*'}
    volumes: ['./demo/coordinator/state:/state:z', './demo/coordinator/tls:/tls:ro,z', './demo/coordinator/keys:/keys:ro,z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: on-failure:3
    network_mode: service:coordinator
    depends_on:
      coordinator: {condition: service_healthy}
  bank-1-site:
    image: fedatlas-site:0.2.0
    pull_policy: never
    command: [fedatlas, site, serve, /site, --publish, --socket, /run/fedatlas/site.sock]
    environment: {HOME: /tmp}
    volumes: ['./demo/sites/bank-1/site:/site:z', './demo/sites/bank-1/site/policy:/site/policy:ro,z', './demo/sites/bank-1/data:/data:ro,z',
      'bank-1-socket:/run/fedatlas:z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, fedatlas, ping, /run/fedatlas/site.sock]
      interval: 15s
      timeout: 10s
      start_period: 90s
    network_mode: none
  bank-1-relay:
    image: fedatlas-site:0.2.0
    pull_policy: never
    command: [fedatlas, relay, /link, --server, '${FEDATLAS_SERVER:-coordinator:9092}', --socket, /run/fedatlas/site.sock,
      --metrics, '${FEDATLAS_METRICS_HOST:-127.0.0.1}:${FEDATLAS_METRICS_PORT:-9464}']
    environment: {HOME: /tmp, no_proxy: '*', NO_PROXY: '*'}
    volumes: ['./demo/sites/bank-1/link:/link:ro,z', 'bank-1-socket:/run/fedatlas:z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, fedatlas, ping, '127.0.0.1:${FEDATLAS_METRICS_PORT:-9464}']
      interval: 15s
      timeout: 10s
      start_period: 90s
    depends_on:
      bank-1-site: {condition: service_started}
  bank-2-site:
    image: fedatlas-site:0.2.0
    pull_policy: never
    command: [fedatlas, site, serve, /site, --publish, --socket, /run/fedatlas/site.sock]
    environment: {HOME: /tmp}
    volumes: ['./demo/sites/bank-2/site:/site:z', './demo/sites/bank-2/site/policy:/site/policy:ro,z', './demo/sites/bank-2/data:/data:ro,z',
      'bank-2-socket:/run/fedatlas:z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, fedatlas, ping, /run/fedatlas/site.sock]
      interval: 15s
      timeout: 10s
      start_period: 90s
    network_mode: none
  bank-2-relay:
    image: fedatlas-site:0.2.0
    pull_policy: never
    command: [fedatlas, relay, /link, --server, '${FEDATLAS_SERVER:-coordinator:9092}', --socket, /run/fedatlas/site.sock,
      --metrics, '${FEDATLAS_METRICS_HOST:-127.0.0.1}:${FEDATLAS_METRICS_PORT:-9464}']
    environment: {HOME: /tmp, no_proxy: '*', NO_PROXY: '*'}
    volumes: ['./demo/sites/bank-2/link:/link:ro,z', 'bank-2-socket:/run/fedatlas:z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, fedatlas, ping, '127.0.0.1:${FEDATLAS_METRICS_PORT:-9464}']
      interval: 15s
      timeout: 10s
      start_period: 90s
    depends_on:
      bank-2-site: {condition: service_started}
  bank-3-site:
    image: fedatlas-site:0.2.0
    pull_policy: never
    command: [fedatlas, site, serve, /site, --publish, --socket, /run/fedatlas/site.sock]
    environment: {HOME: /tmp}
    volumes: ['./demo/sites/bank-3/site:/site:z', './demo/sites/bank-3/site/policy:/site/policy:ro,z', './demo/sites/bank-3/data:/data:ro,z',
      'bank-3-socket:/run/fedatlas:z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, fedatlas, ping, /run/fedatlas/site.sock]
      interval: 15s
      timeout: 10s
      start_period: 90s
    network_mode: none
  bank-3-relay:
    image: fedatlas-site:0.2.0
    pull_policy: never
    command: [fedatlas, relay, /link, --server, '${FEDATLAS_SERVER:-coordinator:9092}', --socket, /run/fedatlas/site.sock,
      --metrics, '${FEDATLAS_METRICS_HOST:-127.0.0.1}:${FEDATLAS_METRICS_PORT:-9464}']
    environment: {HOME: /tmp, no_proxy: '*', NO_PROXY: '*'}
    volumes: ['./demo/sites/bank-3/link:/link:ro,z', 'bank-3-socket:/run/fedatlas:z']
    user: ${FEDATLAS_USER:-1000:1000}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ['no-new-privileges:true']
    init: true
    restart: unless-stopped
    healthcheck:
      test: [CMD, fedatlas, ping, '127.0.0.1:${FEDATLAS_METRICS_PORT:-9464}']
      interval: 15s
      timeout: 10s
      start_period: 90s
    depends_on:
      bank-3-site: {condition: service_started}
name: fedatlas-demo
volumes:
  bank-1-socket: {}
  bank-2-socket: {}
  bank-3-socket: {}
networks:
  default: {internal: true}
