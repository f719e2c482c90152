apiVersion: v2
name: fedatlas-site
description: One site of a FedAtlas federation
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.25.0-0"
