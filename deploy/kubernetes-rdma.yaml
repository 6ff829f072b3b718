# In place of the workers in kubernetes.yaml: groups that span nodes, for a model that one node
# cannot hold. With the server's --shards=8, every two of these pods make a group.
# The nodes need DMA-BUF or nvidia-peermem, and every RDMA card must reach every other, across rails.
apiVersion: apps/v1
kind: Deployment
metadata: {name: colonnade-worker}
spec:
  replicas: 2
  strategy: {type: Recreate} # A new pod needs the old one's GPUs.
  selector: {matchLabels: {app: colonnade-worker}}
  template:
    metadata: {labels: {app: colonnade-worker}}
    spec:
      enableServiceLinks: false
      hostNetwork: true # For the node's RDMA interfaces.
      dnsPolicy: ClusterFirstWithHostNet
      securityContext: {runAsNonRoot: true}
      affinity: # NCCL's ranks on one node must be in one container.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: {matchLabels: {app: colonnade-worker}}
              topologyKey: kubernetes.io/hostname
      containers:
        - name: worker
          image: colonnade:gpu
          args: [worker, "--join=colonnade-join:7000", --device=cuda]
          env:
            - name: COLONNADE_WORKER_SECRET
              valueFrom: {secretKeyRef: {name: colonnade, key: COLONNADE_WORKER_SECRET}}
            - {name: NCCL_DEBUG, value: WARN}
            - {name: NCCL_IB_MERGE_NICS, value: "0"} # GIN cannot use a dual-port card as one.
          resources:
            limits: {nvidia.com/gpu: 4, rdma/hca: 1} # Use your RDMA device plugin's own name.
          securityContext: {capabilities: {add: [IPC_LOCK, SYS_NICE]}}
          volumeMounts: [{name: shm, mountPath: /dev/shm}]
      volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}]
