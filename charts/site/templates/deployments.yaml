{{/* Two pods, since the containers of one would share a network. They meet at a socket, so they share a node. */}}
{{- range $part := list "site" "relay" }}
{{- with $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-{{ $part }}
  labels: {{- include "fedatlas.labels" . | nindent 4 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels
      {{- include "fedatlas.labels" . | nindent 6 }}
      app.kubernetes.io/component: {{ $part }}
  template:
    metadata:
      labels: *labels
    spec:
      {{- include "fedatlas.pod" . | nindent 6 }}
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "fedatlas.labels" . | nindent 18 }}
                  {{- /* The relay follows the site, whose needs choose the node. */}}
                  {{- if eq $part "relay" }}
                  app.kubernetes.io/component: site
                  {{- end }}
      containers:
        - name: {{ $part }}
          {{- include "fedatlas.container" . | nindent 10 }}
          resources: {{ toJson (get .Values.resources $part) }}
          {{- if eq $part "site" }}
          command: [fedatlas, site, serve, /site, --publish, --socket, /run/fedatlas/site.sock]
          {{- include "fedatlas.probes" "/run/fedatlas/site.sock" | nindent 10 }}
          volumeMounts:
            - {name: kit, subPath: site, mountPath: /site}
            - {name: kit, subPath: site/policy, mountPath: /site/policy, readOnly: true}
            - {name: kit, subPath: data, mountPath: /data, readOnly: true}
          {{- else }}
          command: [fedatlas, relay, /link, --server, {{ quote .Values.server }}, --socket, /run/fedatlas/site.sock,
            --metrics, {{ include "fedatlas.metrics" . }}]
          env:
            - {name: grpc_proxy, value: {{ quote .Values.proxy }}}
          ports:
            - {name: metrics, containerPort: 9464}
          {{- include "fedatlas.probes" "127.0.0.1:9464" | nindent 10 }}
          volumeMounts:
            - {name: link, mountPath: /link, readOnly: true}
          {{- end }}
            - {name: socket, mountPath: /run/fedatlas}
            - {name: tmp, mountPath: /tmp}
      volumes:
        {{- if eq $part "site" }}
        - name: kit
          persistentVolumeClaim: {claimName: {{ quote .Values.kitClaim }}}
        {{- else }}
        - name: link
          secret: {secretName: {{ quote .Values.linkSecret }}, defaultMode: 288}  # 0440
        {{- end }}
        - name: socket
          persistentVolumeClaim: {claimName: {{ .Release.Name }}-socket}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
{{- end }}
{{- end }}
