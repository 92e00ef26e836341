# An example that has not been run on a cluster. It needs:
# - an image of your own with ciresk, bash, git, and the compilers that tasks use;
# - the TLS secret ciresk-tls, for the names ciresk and ci.example.com;
# - the secret ciresk-worker, whose "token" is from `ciresk key create --name pool --scopes worker`.
apiVersion: v1
kind: ConfigMap
metadata: {name: ciresk}
data:
  cell.yaml: |
    http: 0.0.0.0:8443
    grpc: 0.0.0.0:8444
    url: https://ci.example.com
    tls: {cert: /tls/tls.crt, key: /tls/tls.key}
    storage: {max_size: 180GiB}
    worker: {enabled: false}
---
apiVersion: v1
kind: Service
metadata: {name: ciresk}
spec:
  selector: {app: ciresk-cell}
  ports:
    - {name: https, port: 443, targetPort: 8443}
    - {name: grpc, port: 8444}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ciresk-cell}
spec:
  replicas: 1 # A cell is one process.
  serviceName: ciresk
  selector: {matchLabels: {app: ciresk-cell}}
  template:
    metadata: {labels: {app: ciresk-cell}}
    spec:
      containers:
        - name: cell
          image: registry.example.com/ciresk
          command: [ciresk, cell, serve, --data, /data/cell, --config, /config/cell.yaml]
          livenessProbe: {httpGet: {path: /healthz, port: 8443, scheme: HTTPS}, initialDelaySeconds: 30}
          readinessProbe: {httpGet: {path: /readyz, port: 8443, scheme: HTTPS}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /config}
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: config, configMap: {name: ciresk}}
        - {name: tls, secret: {secretName: ciresk-tls}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 200Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ciresk-worker}
spec:
  replicas: 4
  selector: {matchLabels: {app: ciresk-worker}}
  template:
    metadata: {labels: {app: ciresk-worker}}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 2100 # The worker finishes its tasks first.
      containers:
        - name: worker
          image: registry.example.com/ciresk
          command: [ciresk, worker, --cell, "ciresk:8444", --ca, /tls/ca.crt, --token-file, /key/token, --data, /data, --slots, "2"]
          # Default containers forbid the namespaces and cgroups that the sandbox is made of.
          securityContext: {privileged: true}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: key, mountPath: /key}
            - {name: ca, mountPath: /tls}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: key, secret: {secretName: ciresk-worker}}
        - {name: ca, secret: {secretName: ciresk-tls, items: [{key: ca.crt, path: ca.crt}]}}
