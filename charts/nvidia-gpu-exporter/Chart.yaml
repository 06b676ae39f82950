apiVersion: v2
name: nvidia-gpu-exporter
description: Prometheus metrics, alerts and dashboards that say which GPU node is broken, and why
type: application
version: 0.2.0
appVersion: "0.2.0"
keywords: [nvidia, gpu, prometheus, monitoring]
