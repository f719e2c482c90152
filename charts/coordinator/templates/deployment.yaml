apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "fedatlas.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}  # the SuperLink's database has one writer
  selector:
    matchLabels: {{- include "fedatlas.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fedatlas.labels" . | nindent 8 }}
      annotations: {kubectl.kubernetes.io/default-container: coordinator}
    spec:
      {{- include "fedatlas.pod" . | nindent 6 }}
      shareProcessNamespace: true  # so that the pause process reaps Flower's orphans
      containers:
        - name: coordinator
          {{- include "fedatlas.container" . | nindent 10 }}
          workingDir: /app
          command: [fedatlas, coordinate, --state, /state, --metrics, {{ include "fedatlas.metrics" . }},
            flower-superlink, --fleet-api-address, "0.0.0.0:9092", --host, 127.0.0.1, --port, "8000",
            --ssl-ca-certfile, /tls/ca.crt, --ssl-certfile, /tls/server.crt, --ssl-keyfile, /tls/server.key,
            --enable-supernode-auth, --database, /state/superlink.db, --disable-runtime-dependency-installation]
          env: &environment
            - {name: FLWR_HOME, value: /state/flower}
            - {name: no_proxy, value: "*"}
            - {name: NO_PROXY, value: "*"}
          ports:
            - {name: fleet, containerPort: 9092}
            - {name: metrics, containerPort: 9464}
          {{- include "fedatlas.probes" "127.0.0.1:8000" | nindent 10 }}
          resources: {{ toJson .Values.resources.coordinator }}
          volumeMounts:
            - {name: storage, subPath: state, mountPath: /state}
            - {name: storage, subPath: runs, mountPath: /app/runs}
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
        - name: admit
          {{- include "fedatlas.container" . | nindent 10 }}
          command:
            - sh
            - -c
            # Kubernetes points ..data at a new folder whenever the ConfigMap changes.
            - |
              trap 'exit 0' TERM
              admitted=never
              while true; do
                keys=$(readlink /keys/..data)
                if [ "$keys" != "$admitted" ] && fedatlas admit /keys --ca /tls/ca.crt --control 127.0.0.1:8000; then
                  admitted=$keys
                fi
                sleep 15
              done
          env: *environment
          resources: {{ toJson .Values.resources.admit }}
          volumeMounts:
            - {name: storage, subPath: state, mountPath: /state}
            - {name: authority, mountPath: /tls, readOnly: true}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: storage
          persistentVolumeClaim: {claimName: {{ quote .Values.storage.existingClaim }}}
        - name: tls
          secret: {secretName: {{ quote .Values.tlsSecret }}, defaultMode: 288}  # 0440
        - name: authority
          secret: {secretName: {{ quote .Values.tlsSecret }}, items: [{key: ca.crt, path: ca.crt}]}
        - name: keys
          configMap: {name: {{ quote .Values.keysConfigMap }}}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
