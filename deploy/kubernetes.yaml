# One server, and a pod for each group of GPUs. More replicas of colonnade-worker add room for
# streams, with no restart. See docs/deployment.md.
apiVersion: v1
kind: Service
metadata: {name: colonnade}
spec:
  selector: {app: colonnade-server}
  ports: [{name: http, port: 8000}]
---
apiVersion: v1
kind: Service
metadata: {name: colonnade-join}
spec:
  selector: {app: colonnade-server}
  publishNotReadyAddresses: true # The server is not ready until a group has joined.
  ports: [{name: join, port: 7000}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: colonnade-server}
spec:
  serviceName: colonnade
  replicas: 1
  selector: {matchLabels: {app: colonnade-server}}
  template:
    metadata: {labels: {app: colonnade-server}}
    spec:
      enableServiceLinks: false # Or Kubernetes would set COLONNADE_PORT to a URL.
      terminationGracePeriodSeconds: 120
      securityContext: {runAsNonRoot: true, fsGroup: 10001}
      containers:
        - name: server
          image: colonnade:cpu # Only the workers touch a GPU.
          args:
            - serve
            - --host=0.0.0.0
            - --data-dir=/data/colonnade
            - --device=cuda
            - --shards=1 # As many as a worker pod has GPUs.
            - --worker-listen=0.0.0.0:7000
          envFrom: [{secretRef: {name: colonnade}}]
          readinessProbe: {httpGet: {path: /readyz, port: 8000}, timeoutSeconds: 5}
          # It listens once a group has joined and it has read its data. Allow an hour.
          startupProbe: {httpGet: {path: /healthz, port: 8000}, failureThreshold: 360}
          livenessProbe: {httpGet: {path: /healthz, port: 8000}, timeoutSeconds: 10}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: colonnade-worker}
spec:
  replicas: 2
  # A new pod needs an old one's GPU, and the others take over its streams meanwhile.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}
  minReadySeconds: 120 # To compile, join, and restore the streams that moved.
  selector: {matchLabels: {app: colonnade-worker}}
  template:
    metadata: {labels: {app: colonnade-worker}}
    spec:
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true}
      topologySpreadConstraints: # So that a lost node takes few groups with it.
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: {app: colonnade-worker}}
      containers:
        - name: worker
          image: colonnade:gpu
          args: [worker, "--join=colonnade-join:7000", --device=cuda]
          env:
            - name: COLONNADE_WORKER_SECRET
              valueFrom: {secretKeyRef: {name: colonnade, key: COLONNADE_WORKER_SECRET}}
            - {name: NCCL_DEBUG, value: WARN}
          resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: colonnade-worker}
spec:
  maxUnavailable: 1 # A drain takes one group at a time.
  selector: {matchLabels: {app: colonnade-worker}}
